//! How many connections each leaf has, counting closed ones that are not yet forgotten.

use std::collections::HashMap;

use crate::model::ClassId;

#[derive(Default)]
pub struct Census(HashMap<ClassId, u32>);

impl Census {
    pub fn of(&self, leaf: ClassId) -> u32 {
        self.0.get(&leaf).copied().unwrap_or(0)
    }

    pub fn enter(&mut self, leaf: ClassId) {
        *self.0.entry(leaf).or_default() += 1;
    }

    pub fn leave(&mut self, leaf: ClassId) {
        self.0.entry(leaf).and_modify(|count| *count -= 1);
    }
}
