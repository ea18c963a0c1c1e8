//! Tells which class of one tree is which of the next.

use std::collections::HashMap;
use std::hash::Hasher;

use super::copies::Copies;
use crate::model::{ClassId, ClassKey, PathHash, Policy};

fn hash(text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(text.as_bytes());
    hasher.finish()
}

pub fn path_hash(path: &str) -> PathHash {
    PathHash(hash(path))
}

pub fn of_path(path: &str) -> ClassKey {
    ClassKey { path: hash(path), copy: ClassKey::NO_COPY }
}

pub fn key(policy: &Policy, copies: &Copies, id: ClassId) -> ClassKey {
    let Some(class) = copies.tree[id].parent.filter(|_| copies.tree[id].is_copy) else {
        return of_path(&policy[id].path);
    };
    let copy = match copies.name(id) {
        // A client may choose its name to have any hash.
        Some(name) => hash(name.raw()).max(ClassKey::UNUSED + 1),
        None if id == copies.tree.leaf_of(class) => ClassKey::OTHERS,
        None => ClassKey::UNUSED,
    };
    ClassKey { copy, ..of_path(&policy[class].path) }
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

#[cfg(test)]
mod tests {
    #[test]
    fn keys_are_those_of_format_1() {
        assert_eq!(super::of_path("foobar").path, 0x8594_4171_f739_67e8);
    }
}
