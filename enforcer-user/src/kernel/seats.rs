//! Gives each class a seat: a place in the maps and in HTB that it keeps through reloads and
//! restarts, and with it its queue, its tokens and its counters.

use std::collections::{BTreeSet, HashMap};

use enforcer_ebpf::maps::MAX_SEATS;

use crate::model::{ClassId, ClassKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seat(pub u32);

pub struct Seats {
    /// By [`ClassId`].
    taken: Vec<(Seat, ClassKey)>,
    /// Those whose class is gone, and which may still have packets queued.
    leaving: Vec<(Seat, ClassKey)>,
    free: BTreeSet<Seat>,
}

impl Seats {
    /// From the key in each seat.
    pub fn new(keys: impl IntoIterator<Item = ClassKey>) -> Self {
        let all = (0..).map(Seat).zip(keys);
        let leaving: Vec<_> = all.filter(|(_, key)| *key != ClassKey::default()).collect();
        let mut free: BTreeSet<_> =
            (ClassId::SYSTEM.len() as u32..MAX_SEATS as u32).map(Seat).collect();
        leaving.iter().for_each(|(seat, _)| _ = free.remove(seat));
        Self { taken: Vec::new(), leaving, free }
    }

    pub fn of(&self, id: ClassId) -> Seat {
        self.taken[id.index()].0
    }

    /// By [`ClassId`].
    pub fn taken(&self) -> impl Iterator<Item = Seat> {
        self.taken.iter().map(|(seat, _)| *seat)
    }

    /// What each seat that is not free holds.
    pub fn keys(&self) -> HashMap<Seat, ClassKey> {
        self.taken.iter().chain(&self.leaving).copied().collect()
    }

    /// Seats a new tree, and tells which of its classes are new to their seats.
    pub fn reseat(&mut self, keys: &[ClassKey]) -> Vec<ClassId> {
        let before = [std::mem::take(&mut self.taken), std::mem::take(&mut self.leaving)].concat();
        let mut by_key: HashMap<_, _> =
            before.iter().rev().map(|(seat, key)| (key, *seat)).collect();
        let kept: Vec<_> = keys.iter().map(|key| by_key.remove(key)).collect();
        let staying: BTreeSet<_> = kept.iter().flatten().collect();
        let is_leaving = |seat: &Seat| !staying.contains(seat) && !ClassId(seat.0).is_system();
        self.leaving = before.iter().copied().filter(|(seat, _)| is_leaving(seat)).collect();
        let mut new = Vec::new();
        for (seat, key) in kept.iter().zip(keys) {
            match seat {
                Some(seat) => self.taken.push((*seat, *key)),
                None => new.push(self.add(*key)),
            }
        }
        new
    }

    /// Seats the next class. If none is free, it takes a seat that is still draining.
    pub fn add(&mut self, key: ClassKey) -> ClassId {
        let id = ClassId(self.taken.len() as u32);
        // The programs know the system classes by their seats.
        let seat = id.is_system().then_some(Seat(id.0)).or_else(|| self.free.pop_first());
        let seat = seat.or_else(|| self.leaving.pop().map(|(seat, _)| seat));
        self.taken.push((seat.expect("no tree has as many classes as there are seats"), key));
        id
    }

    pub fn rename(&mut self, id: ClassId, key: ClassKey) {
        self.taken[id.index()].1 = key;
    }

    pub fn has_leaving(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// Frees the seats that have been left, unless they are `in_use`, and tells which.
    pub fn release(&mut self, in_use: impl Fn(Seat) -> bool) -> Vec<Seat> {
        let gone = self.leaving.extract_if(.., |(seat, _)| !in_use(*seat));
        let gone: Vec<_> = gone.map(|(seat, _)| seat).collect();
        self.free.extend(&gone);
        gone
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn keys(paths: impl IntoIterator<Item = u64>) -> Vec<ClassKey> {
        (1..=5).chain(paths).map(|path| ClassKey { path, copy: 0 }).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(32))]

        #[test]
        fn a_class_keeps_its_seat_and_shares_it_with_none(
            trees in prop::collection::vec((prop::collection::hash_set(6..30u64, 0..20), any::<bool>()), 1..8),
        ) {
            let mut seats = Seats::new([]);
            for (paths, has_drained) in trees {
                let (keys, before) = (keys(paths), seats.keys());
                let new = seats.reseat(&keys);
                for ((id, key), seat) in (0..).map(ClassId).zip(&keys).zip(seats.taken()) {
                    prop_assert_eq!(before.get(&seat), (!new.contains(&id)).then_some(key));
                    prop_assert_eq!(new.contains(&id), !before.values().any(|old| old == key));
                }
                prop_assert_eq!(BTreeSet::from_iter(seats.taken()).len(), keys.len());
                seats.release(|_| !has_drained);
                prop_assert_eq!(seats.free.len() + seats.keys().len(), MAX_SEATS);
            }
        }
    }

    #[test]
    fn the_largest_tree_finds_room_beside_another() {
        let mut seats = Seats::new([]);
        seats.reseat(&keys(10..10_250));
        seats.reseat(&keys(20_000..30_240));
        assert_eq!(BTreeSet::from_iter(seats.taken()).len(), 10_245);
    }
}
