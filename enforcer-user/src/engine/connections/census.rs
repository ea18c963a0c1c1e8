//! How many connections each leaf has.

use super::connection::Connection;
use crate::model::ClassId;

#[derive(Clone, Copy, Default)]
struct Count {
    open: u32,
    /// And not yet forgotten.
    closed: u32,
}

/// By [`ClassId`].
#[derive(Default)]
pub struct Census(Vec<Count>);

impl Census {
    fn count(&self, leaf: ClassId) -> Count {
        self.0.get(leaf.index()).copied().unwrap_or_default()
    }

    pub fn open(&self, leaf: ClassId) -> u32 {
        self.count(leaf).open
    }

    /// Those that may have bytes waiting.
    pub fn of(&self, leaf: ClassId) -> u32 {
        self.count(leaf).open + self.count(leaf).closed
    }

    /// Whether the leaf's connections have all just closed.
    pub fn is_deserted(&self, leaf: ClassId) -> bool {
        self.open(leaf) == 0 && self.of(leaf) > 0
    }

    fn entry(&mut self, connection: &Connection) -> &mut u32 {
        let index = connection.leaf.index();
        self.0.resize(self.0.len().max(index + 1), Count::default());
        if connection.state.closed { &mut self.0[index].closed } else { &mut self.0[index].open }
    }

    pub fn enter(&mut self, connection: &Connection) {
        *self.entry(connection) += 1;
    }

    pub fn leave(&mut self, connection: &Connection) {
        *self.entry(connection) -= 1;
    }
}
