//! What is known of one connection, and the class that follows from it.

use std::time::{Duration, Instant};

use enforcer_ebpf::flow::LIGHT;
use indexmap::IndexMap;

use super::gauge::Gauge;
use super::groups::{Belonging, ClientKey};
use super::mix::{Mix, Recent};
use super::topics::Topics;
use super::{application, peers};
use crate::model::*;

/// What asking for a partition weighs, in bytes. It decides only while no records flow.
const MENTION: f64 = 0.001;
const USE_IDLE: Duration = Duration::from_secs(600);
/// A partition that lags is fetched again and again, unless it has gone to another reader.
const LAG_IDLE: Duration = Duration::from_secs(60);
/// A `lag_above` rule holds until the lag is down to its number divided by this.
const LAG_HYSTERESIS: u64 = 2;
/// A partition takes the lead with this many times the bytes of the one before.
const LEAD_HYSTERESIS: f64 = 2.0;
/// Offsets are whatever a client says. This keeps their sum from overflowing.
const MAX_LAG: u64 = 1 << 48;

pub struct Connection {
    pub state: ConnectionState,
    /// Whether an agent has told of it, and of its user. The broker's name for that overrules a login's.
    pub has_agent: bool,
    pub has_principal: bool,
    /// Whether the cluster has a broker at its address.
    pub is_at_broker: bool,
    pub belonging: Belonging,
    /// The first request's group is told before the client id that it must be filed under.
    pub early_groups: Vec<(Name, Option<Subject>)>,
    pub last_seen: Instant,
    pub gauges: PerDirection<Gauge>,
    /// Most have one, for which a `HashMap` would make room for four.
    pub uses: IndexMap<(Direction, Subject), Use>,
    pub mix: Mix,
    /// Over all partitions.
    pub lag: Option<u64>,
    /// What rules see: it rises with `lag`, and trails it on the way down.
    pub held_lag: Option<u64>,
    /// Where the rules put it.
    pub class: ClassId,
    /// What the kernel has: that class, or a copy of it.
    pub leaf: ClassId,
    /// The use that its copy was last named after.
    lead: Option<Box<(Direction, Subject)>>,
}

/// A partition that a connection produces to or fetches from.
pub struct Use {
    pub recent: Recent,
    pub class: ClassId,
    offset: Option<u64>,
    watermark: Option<u64>,
}

impl Use {
    pub fn lag(&self) -> Option<u64> {
        Some(self.watermark?.saturating_sub(self.offset?).min(MAX_LAG))
    }
}

impl Connection {
    /// Knows the endpoints, and nothing else of `state` yet.
    pub fn new(now: Instant, state: &ConnectionState, class: ClassId, leaf: ClassId) -> Self {
        Self {
            state: ConnectionState { identity: Identity::default(), ..state.clone() },
            has_agent: false,
            has_principal: false,
            is_at_broker: false,
            belonging: Belonging::default(),
            early_groups: Vec::new(),
            last_seen: now,
            gauges: PerDirection::from_fn(|direction| Gauge::new(now, state.bytes[direction])),
            uses: IndexMap::new(),
            mix: Mix::default(),
            lag: None,
            held_lag: None,
            class,
            leaf,
            lead: None,
        }
    }

    /// The busiest of the partitions that put it in its class.
    pub fn leading_use(&self, now: Instant) -> Option<&(Direction, Subject)> {
        let score = |(key, used): &(&(Direction, Subject), &Use)| {
            used.recent.get(now)
                * if self.lead.as_deref() == Some(key) { LEAD_HYSTERESIS } else { 1.0 }
        };
        let deciding = self.uses.iter().filter(|(_, used)| used.class == self.class);
        deciding.max_by(|a, b| score(a).total_cmp(&score(b))).map(|(key, _)| key)
    }

    /// What it goes by in its class, if that is divided.
    pub fn copy_name(&mut self, now: Instant, policy: &Policy, topics: &Topics) -> Option<Name> {
        let each = policy[self.class].each.as_ref()?;
        self.lead =
            each.follows_records().then(|| self.leading_use(now).cloned().map(Box::new)).flatten();
        application::copy_name(each, &self.classify(policy, topics, self.lead.as_deref()).0)
    }

    pub fn rates(&self, now: Instant, leisure: Duration) -> PerDirection<Rate> {
        PerDirection::from_fn(|direction| self.gauges[direction].rate(now, leisure))
    }

    pub fn is_identified(&self) -> bool {
        let Identity { client_id, user, .. } = &self.state.identity;
        self.has_agent || client_id.is_some() || user.is_some() || !self.uses.is_empty()
    }

    pub fn client_key(&self) -> Option<ClientKey> {
        let client_id = self.state.identity.client_id.clone().filter(|_| !self.state.closed)?;
        Some((self.state.endpoints.peer.ip(), client_id))
    }

    /// True if its identity changed.
    pub fn update(&mut self, now: Instant, mut state: ConnectionState) -> bool {
        for direction in Direction::BOTH {
            let gauge = &mut self.gauges[direction];
            gauge.add(now, Bytes(state.bytes[direction].0.saturating_sub(gauge.total().0)));
        }
        // A name that was said only once may have left the kernel's table since.
        let (new, old) = (&mut state.identity, &self.state.identity);
        for (new, old) in [
            (&mut new.client_id, &old.client_id),
            (&mut new.user, &old.user),
            (&mut new.software, &old.software),
            (&mut new.sni, &old.sni),
        ] {
            *new = new.take().or_else(|| old.clone());
        }
        if new.client_id != old.client_id {
            self.belonging = Belonging::default();
        }
        self.last_seen = now;
        std::mem::replace(&mut self.state, state).identity != self.state.identity
    }

    pub fn fetched(&self) -> Vec<&Subject> {
        self.uses
            .keys()
            .filter(|(direction, _)| *direction == Direction::Fetch)
            .map(|(_, subject)| subject)
            .collect()
    }

    /// The facts for one of its uses, or for none. They leave its group open.
    fn facts(&self, policy: &Policy, topics: &Topics, key: Option<&(Direction, Subject)>) -> Facts {
        let ConnectionState { endpoints, identity, .. } = &self.state;
        let mut facts = Facts {
            source: Some(endpoints.peer.ip()),
            listener: Some(policy.listener_of(endpoints)),
            sni: identity.sni.clone(),
            user: identity.user.clone(),
            client_id: identity.client_id.clone(),
            topic: key.and_then(|(_, subject)| topics.name(&subject.topic).cloned()),
            partition: key.and_then(|(_, subject)| subject.partition),
            direction: key.map(|(direction, _)| *direction),
            lag: self.held_lag,
            ..Facts::default()
        };
        let is_usage = |usage| key.is_none() || facts.topic.as_ref().map(Name::raw) == Some(usage);
        let keeps_to_usage = policy.usage_topic().is_some_and(is_usage);
        facts.is_peer = peers::is_peer(policy, &self.state, self.is_at_broker, keeps_to_usage);
        facts
    }

    fn groups(&self, facts: &Facts) -> &[Name] {
        if facts.direction == Some(Direction::Produce) { &[] } else { &self.belonging.groups }
    }

    /// Those of its busiest use, with its group if that is certain. It tries no rule.
    pub fn leading_facts(&self, now: Instant, policy: &Policy, topics: &Topics) -> Facts {
        let facts = self.facts(policy, topics, self.leading_use(now));
        Facts {
            group: if let [only] = self.groups(&facts) { Some(only.clone()) } else { None },
            ..facts
        }
    }

    /// The facts for a use with its group, and the class that they lead to.
    pub fn classify(
        &self,
        policy: &Policy,
        topics: &Topics,
        key: Option<&(Direction, Subject)>,
    ) -> (Facts, ClassId) {
        let mut facts = self.facts(policy, topics, key);
        // Groups that cannot be told apart count only if they all lead to one class.
        let groups = self.groups(&facts);
        let mut class_in = |group: Option<&Name>| {
            facts.group = group.cloned();
            policy.classify(&facts)
        };
        let mut classes = groups.iter().rev().map(Some).map(&mut class_in);
        let agreed = classes.next().filter(|first| classes.all(|class| class == *first));
        let class = agreed.unwrap_or_else(|| class_in(None));
        (facts, class)
    }

    /// Counts what happened to a partition. A new one is remembered only if there is `room`.
    pub fn count(
        &mut self,
        (now, leisure): (Instant, Duration),
        policy: &Policy,
        topics: &Topics,
        key: (Direction, Subject),
        progress: Progress,
        room: bool,
    ) {
        let bytes = progress.bytes.0 as f64 + MENTION;
        let class = self
            .uses
            .get(&key)
            .map_or_else(|| self.classify(policy, topics, Some(&key)).1, |known| known.class);
        let late = if progress.bytes.0 < LIGHT { leisure } else { Duration::ZERO };
        self.mix.add(now, late, class, bytes);
        if !room && !self.uses.contains_key(&key) {
            return;
        }
        self.uses.reserve_exact(usize::from(self.uses.is_empty()));
        let used = self.uses.entry(key).or_insert(Use {
            recent: Recent::new(now),
            class,
            offset: None,
            watermark: None,
        });
        used.recent.add(now, bytes);
        let before = used.lag().unwrap_or(0);
        (used.offset, used.watermark) =
            (progress.offset.or(used.offset), progress.watermark.or(used.watermark));
        if let Some(lag) = used.lag() {
            self.lag = Some(self.lag.unwrap_or(0) - before + lag);
        }
    }

    /// Brings `held_lag` up to date. True if it crossed any of the sorted `thresholds`.
    pub fn hold_lag(&mut self, thresholds: &[u64]) -> bool {
        let level =
            |lag: Option<u64>| thresholds.partition_point(|threshold| lag > Some(*threshold));
        let before = self.held_lag;
        self.held_lag =
            self.lag.map(|lag| before.unwrap_or(0).clamp(lag, lag.saturating_mul(LAG_HYSTERESIS)));
        level(before) != level(self.held_lag)
    }

    /// Matches all its partitions again, after a fact has changed.
    pub fn rematch(&mut self, now: Instant, policy: &Policy, topics: &Topics) {
        self.reclass(now, |connection, key, _| connection.classify(policy, topics, Some(key)).1);
    }

    /// Gives each partition the class that `class_of` makes of it and its class so far.
    pub fn reclass(
        &mut self,
        now: Instant,
        class_of: impl Fn(&Self, &(Direction, Subject), ClassId) -> ClassId,
    ) {
        let mut uses = std::mem::take(&mut self.uses);
        self.mix = Mix::default();
        for (key, used) in &mut uses {
            used.class = class_of(self, key, used.class);
            self.mix.add(now, Duration::ZERO, used.class, used.recent.get(now));
        }
        self.uses = uses;
    }

    /// Lets go of partitions that it no longer uses. True if its lag changed.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.uses.retain(|_, used| {
            let idle = now - used.recent.last_added();
            used.offset = used.offset.filter(|_| idle < LAG_IDLE);
            idle < USE_IDLE
        });
        let lag = self.uses.values().filter_map(Use::lag).reduce(|a, b| a + b);
        std::mem::replace(&mut self.lag, lag) != lag
    }
}
