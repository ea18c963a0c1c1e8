//! Brings one device's HTB tree in line with a shape, changing only what differs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::htb::{self, Class, Minor, Root};
use super::netlink::{IfIndex, Netlink};
use super::seats::{Seat, Seats};
use super::tc::Load;
use crate::model::{Bytes, ClassId, Shape};

/// A class that is no longer needed stays as it is until its connections have moved on, and is then
/// hurried for at most so long. What it then still holds is dropped, and sent again.
const DRAINING: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

pub struct Queues {
    pub device: IfIndex,
    /// Whether the tree is known to follow the shape.
    pub is_current: bool,
    /// What has been put, as far as it is known to be still there.
    installed: HashMap<Minor, Class>,
    /// Those that no shape needs, and since when.
    draining: HashMap<Minor, Instant>,
    /// As last read: the whole tree's, and each seat's.
    drops: (u64, HashMap<Seat, u64>),
}

impl Queues {
    /// For a device that has our root qdisc, with any classes.
    pub fn new(device: IfIndex) -> Self {
        let (installed, draining, drops) = Default::default();
        Self { device, is_current: false, installed, draining, drops }
    }

    pub fn reconcile(&mut self, netlink: &Netlink, shape: &Shape, seats: &Seats) -> Result<()> {
        let ids = (0..shape.classes.len() as u32).map(ClassId);
        let classes = ids.flat_map(|id| Class::all_of(shape, seats, id));
        let wanted: Vec<_> = [Class::link(shape)].into_iter().chain(classes).collect();
        let mut found = HashMap::new();
        htb::scan(netlink, self.device, |minor, parent, reply| {
            found.insert(minor, parent);
            if reply.info() != u32::from(minor.queue_handle()) {
                self.installed.entry(minor).and_modify(|class| class.queue = None);
            }
        })?;
        // HTB cannot move a class. Only a tree whose seats were lost or ran out asks for that.
        if wanted.iter().any(|one| found.get(&one.minor).is_some_and(|at| *at != one.parent)) {
            htb::remove_root(netlink, self.device)?;
            htb::add_root(netlink, self.device, false)?;
            found.clear();
        }
        self.installed.retain(|minor, _| found.contains_key(minor));
        for class in wanted {
            found.remove(&class.minor);
            self.put(netlink, class)?;
        }
        self.draining.retain(|minor, _| found.contains_key(minor));
        found.keys().for_each(|minor| _ = self.draining.entry(*minor).or_insert_with(Instant::now));
        self.is_current = true;
        Ok(())
    }

    /// The same for one class. If that fails, the next reconciliation finds out why.
    pub fn update(&mut self, netlink: &Netlink, shape: &Shape, seats: &Seats, id: ClassId) {
        self.is_current &=
            Class::all_of(shape, seats, id).all(|class| self.put(netlink, class).is_ok());
    }

    fn put(&mut self, netlink: &Netlink, class: Class) -> Result<()> {
        let before = self.installed.get(&class.minor).copied();
        if before != Some(class) {
            self.installed.remove(&class.minor);
            self.draining.remove(&class.minor);
            class.put(netlink, self.device)?;
            if before.is_none_or(|before| before.queue != class.queue) {
                class.put_queue(netlink, self.device)?;
            }
            self.installed.insert(class.minor, class);
        }
        Ok(())
    }

    /// Hurries the classes that are no longer needed, and deletes those that are empty.
    pub fn drain(&mut self, netlink: &Netlink, shape: &Shape) -> Result<()> {
        if self.draining.values().all(|since| since.elapsed() < DRAINING.0) {
            return Ok(());
        }
        let mut found = HashMap::new();
        htb::scan(netlink, self.device, |minor, parent, reply| {
            found.extend(
                self.draining.get(&minor).map(|since| (minor, (parent, reply.load(), *since))),
            );
        })?;
        self.draining.retain(|minor, _| found.contains_key(minor));
        let lineage = |minor| std::iter::successors(Some(minor), |one| Some(found.get(one)?.0));
        let mut deepest_first: Vec<_> = found.iter().collect();
        deepest_first.sort_by_cached_key(|(minor, _)| std::cmp::Reverse(lineage(**minor).count()));
        let mut has_children = HashSet::new();
        for (&minor, &(parent, load, since)) in deepest_first {
            let is_empty = load.backlog == Bytes(0) && !has_children.contains(&minor);
            let (age, patience) = (since.elapsed(), if is_empty { DRAINING.0 } else { DRAINING.1 });
            let hurried = Class::draining(shape, minor, parent);
            if age >= patience && htb::remove_class(netlink, self.device, minor).is_ok() {
                self.draining.remove(&minor);
                self.installed.remove(&minor);
                continue;
            }
            has_children.insert(parent);
            if age >= DRAINING.0 && self.installed.insert(minor, hurried) != Some(hurried) {
                hurried.put(netlink, self.device)?;
            }
        }
        Ok(())
    }

    pub fn draining_seats(&self) -> impl Iterator<Item = Seat> {
        self.draining.keys().filter_map(|minor| minor.seat())
    }

    /// One message, however large the tree.
    pub fn load(&self, netlink: &Netlink) -> Result<Load> {
        let Root::Ours(load) = Root::of(netlink, self.device) else { bail!("the qdisc is gone") };
        Ok(load)
    }

    /// Each seat that has a backlog, or has ever dropped a packet.
    pub fn loads(&mut self, netlink: &Netlink) -> Result<HashMap<Seat, Load>> {
        let (whole, mut loads) = (self.load(netlink)?, HashMap::<Seat, Load>::new());
        // Reading a large tree takes milliseconds, and tells nothing while all its queues are empty.
        if whole.backlog == Bytes(0) && whole.drops == self.drops.0 {
            let idle = |(seat, drops): (&Seat, &u64)| (*seat, Load { drops: *drops, ..whole });
            return Ok(self.drops.1.iter().map(idle).collect());
        }
        htb::scan(netlink, self.device, |minor, _, reply| {
            let Load { backlog, drops } = reply.load();
            if let Some(seat) = minor.seat().filter(|_| backlog.0 + drops > 0) {
                let sum = loads.entry(seat).or_default();
                (sum.backlog.0, sum.drops) = (sum.backlog.0 + backlog.0, sum.drops + drops);
            }
        })?;
        self.drops = (whole.drops, loads.iter().map(|(seat, load)| (*seat, load.drops)).collect());
        Ok(loads)
    }
}
