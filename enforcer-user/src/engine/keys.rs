//! Tells which class of one tree is which of the next.

use std::collections::HashMap;

use super::copies::Copies;
use crate::model::{ClassId, ClassKey, Policy, stable_hash};

pub fn key(policy: &Policy, copies: &Copies, id: ClassId) -> ClassKey {
    let Some(class) = copies.tree[id].parent.filter(|_| copies.tree[id].is_copy) else {
        return ClassKey { path: policy[id].hash().0, copy: ClassKey::NO_COPY };
    };
    let copy = match copies.name(id) {
        // A client may choose its name to have any hash.
        Some(name) => stable_hash(name.raw()).max(ClassKey::UNUSED + 1),
        None if id == copies.tree.leaf_of(class) => ClassKey::OTHERS,
        None => ClassKey::UNUSED,
    };
    ClassKey { path: policy[class].hash().0, copy }
}

/// By [`ClassId`].
pub fn all(policy: &Policy, copies: &Copies) -> Vec<ClassKey> {
    copies.tree.ids().map(|id| key(policy, copies, id)).collect()
}

/// For each class of a new tree, the id that it had in the old one.
pub struct Renumbering(Vec<Option<ClassId>>);

impl Renumbering {
    /// Of two classes with one key, the first counts, as it does for the kernel's seats.
    pub fn new(old: &[ClassKey], new: &[ClassKey]) -> Self {
        let ids = old.iter().enumerate().rev().map(|(index, key)| (key, ClassId(index as u32)));
        let mut ids: HashMap<_, _> = ids.collect();
        Self(new.iter().map(|key| ids.remove(key)).collect())
    }

    /// Moves each class's item to its new place.
    pub fn apply<T: Clone>(&self, items: &mut Vec<T>, blank: T) {
        let item = |old: &Option<ClassId>| items.get((*old)?.index()).cloned();
        *items = self.0.iter().map(|old| item(old).unwrap_or_else(|| blank.clone())).collect();
    }
}
