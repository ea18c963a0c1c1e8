//! Lends the names in an `each` class a leaf each, from a pool that is bounded and reused.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use enforcer_ebpf::maps::MAX_COPIES;

use super::tree::{Tree, copy_terms};
use crate::model::{ClassId, ConnectionId, Direction, Name, Policy, Rate};

/// A connection that sends anything is heard of every second, and the leisure after that.
const AT_REST: Duration = Duration::from_secs(5);
const EXPIRY: Duration = Duration::from_secs(60);
/// HTB lets every leaf send a packet or two a minute without asking its ancestors, and these repay
/// it. With one copy for each this much of a limit, they always can.
const RATE_PER_COPY: Rate = Rate(4000);
/// These go to whichever class needs them first. The rest are set aside for all evenly.
const COMMON_COPIES: usize = MAX_COPIES / 2;
/// The kernel takes longer to add an HTB class the more there are, and the daemon waits for it. So
/// after a new copy comes a pause, and a further one for each class in the tree.
const GROWTH_PAUSE: (Duration, Duration) = (Duration::from_millis(3), Duration::from_micros(10));
/// So much of those pauses may be owed.
const GROWTH_BURST: Duration = Duration::from_millis(300);

struct Copy {
    name: Name,
    last_used: Instant,
    connections: HashSet<ConnectionId>,
}

#[derive(Default)]
struct Pool {
    by_name: HashMap<Name, ClassId>,
    /// The longest unused first.
    by_age: BTreeSet<(Instant, ClassId)>,
    free: Vec<ClassId>,
}

pub struct Copies {
    pub tree: Tree,
    pub leisure: Duration,
    /// When the pauses for new copies are over. There are none while a plan is being made.
    pub rested_at: Option<Instant>,
    /// By the class that they divide.
    pools: HashMap<ClassId, Pool>,
    named: HashMap<ClassId, Copy>,
    /// How many each class has set aside, and how many of the common ones are taken.
    set_aside: usize,
    common: usize,
    /// Connections whose copy has been taken away, until the caller has placed them again.
    pub homeless: Vec<ConnectionId>,
    /// Copies that have a new name or none, until the caller has seen to their counters.
    pub renamed: Vec<ClassId>,
    /// Likewise those whose new name has other terms than the old.
    pub reshaped: Vec<ClassId>,
}

impl Copies {
    pub fn new(policy: &Policy) -> Self {
        let (leisure, rested_at, pools, named, homeless, renamed, reshaped) = Default::default();
        let classes = policy.classes.iter().filter(|class| class.each.is_some()).count();
        let set_aside = (MAX_COPIES - COMMON_COPIES) / classes.max(1);
        Self {
            tree: Tree::new(policy),
            leisure,
            rested_at,
            pools,
            named,
            set_aside,
            common: 0,
            homeless,
            renamed,
            reshaped,
        }
    }

    pub fn name(&self, leaf: ClassId) -> Option<&Name> {
        self.named.get(&leaf).map(|copy| &copy.name)
    }

    pub fn find(&self, class: ClassId, name: &Name) -> Option<ClassId> {
        self.pools.get(&class)?.by_name.get(name).copied()
    }

    /// The leaf for a connection of `class` that goes by `name`.
    pub fn join(
        &mut self,
        now: Instant,
        policy: &Policy,
        class: ClassId,
        name: Option<Name>,
        connection: ConnectionId,
    ) -> ClassId {
        let found = name.and_then(|name| {
            self.find(class, &name).or_else(|| self.lend(now, policy, class, name))
        });
        let Some(leaf) = found else { return self.tree.leaf_of(class) };
        self.touch(now, leaf);
        self.named.entry(leaf).and_modify(|copy| _ = copy.connections.insert(connection));
        leaf
    }

    pub fn leave(&mut self, leaf: ClassId, connection: ConnectionId) {
        self.named.entry(leaf).and_modify(|copy| _ = copy.connections.remove(&connection));
    }

    /// Notes that a leaf is in use. False if it is no copy with a name.
    pub fn touch(&mut self, now: Instant, leaf: ClassId) -> bool {
        let (Some(copy), Some(class)) = (self.named.get_mut(&leaf), self.tree[leaf].parent) else {
            return false;
        };
        let by_age = &mut self.pools.entry(class).or_default().by_age;
        by_age.remove(&(copy.last_used, leaf));
        by_age.insert((now, leaf));
        copy.last_used = now;
        true
    }

    /// The names that have a copy and no connection, with their classes. They may be in debt.
    pub fn absent(&self) -> impl Iterator<Item = (ClassId, &Name)> {
        let absent = self.named.iter().filter(|(_, copy)| copy.connections.is_empty());
        absent.filter_map(|(&leaf, copy)| Some((self.tree[leaf].parent?, &copy.name)))
    }

    pub fn lend(
        &mut self,
        now: Instant,
        policy: &Policy,
        class: ClassId,
        name: Name,
    ) -> Option<ClassId> {
        let limits = Direction::BOTH.map(|direction| self.tree.tightest_limit(class, direction));
        let by_limit =
            limits.into_iter().flatten().map(|limit| (limit.0 / RATE_PER_COPY.0) as usize);
        let most = by_limit.fold(MAX_COPIES, usize::min).max(2);
        let count = self.tree[class].children.len() - 1;
        let may_grow = count < most && (count < self.set_aside || self.common < COMMON_COPIES);

        // A name that has gone gives way before the tree grows, and an idle one when it cannot.
        let pool = self.pools.entry(class).or_default();
        if let Some(&(last_used, oldest)) = pool.by_age.first()
            && pool.free.is_empty()
        {
            let has_gone = self.named[&oldest].connections.is_empty();
            let is_idle =
                now - last_used >= if has_gone { AT_REST } else { AT_REST + self.leisure };
            if if may_grow { has_gone && is_idle } else { has_gone || is_idle } {
                self.release(class, oldest);
            }
        }
        let (pool, terms) =
            (self.pools.entry(class).or_default(), copy_terms(policy, class, Some(&name)));
        let leaf = pool.free.pop().or_else(|| {
            if !may_grow || self.rested_at > Some(now + GROWTH_BURST) {
                return None;
            }
            let pause = GROWTH_PAUSE.0 + GROWTH_PAUSE.1 * self.tree.size() as u32;
            self.rested_at = self.rested_at.map(|at| at.max(now) + pause);
            self.common += usize::from(count >= self.set_aside);
            Some(self.tree.add_copy(class, terms))
        })?;
        if self.tree[leaf].terms != terms {
            self.tree.set_terms(leaf, terms);
            self.reshaped.push(leaf);
        }
        pool.by_name.insert(name.clone(), leaf);
        self.named.insert(leaf, Copy { name, last_used: now, connections: HashSet::new() });
        self.renamed.push(leaf);
        Some(leaf)
    }

    fn release(&mut self, class: ClassId, leaf: ClassId) {
        let Some(copy) = self.named.remove(&leaf) else { return };
        let pool = self.pools.entry(class).or_default();
        pool.by_name.remove(&copy.name);
        pool.by_age.remove(&(copy.last_used, leaf));
        pool.free.push(leaf);
        self.renamed.push(leaf);
        self.homeless.extend(copy.connections);
    }

    pub fn expire(&mut self, now: Instant) {
        let patience = |copy: &Copy| if copy.connections.is_empty() { AT_REST } else { EXPIRY };
        let expired = self.named.iter().filter(|(_, copy)| now - copy.last_used >= patience(copy));
        let expired: Vec<_> =
            expired.filter_map(|(&leaf, _)| Some((self.tree[leaf].parent?, leaf))).collect();
        for (class, leaf) in expired {
            self.release(class, leaf);
        }
    }
}
