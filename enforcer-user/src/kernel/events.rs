//! Turns the programs' events into observations.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::maps::{self, IterableMap, MapData, RingBuf};
use bytemuck::try_pod_read_unaligned;
use enforcer_ebpf::flow::{Flow, Tally};
use enforcer_ebpf::maps::{
    self as layout, Activity, Amount, FlowEvent, FlowKey, NameHash, Sighting, SightingEvent,
};
use indexmap::IndexMap;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::encoding::endpoints;
use super::maps::{Maps, Raw, entries};
use super::programs::Programs;
use crate::model::*;

/// Bounds one batch, so that a flood of events cannot keep the daemon from its other work.
const MAX_BATCH: usize = 1024;
/// Routine events wake nobody, so a round must take all that come between two.
const BATCHES_A_ROUND: usize = 4;

pub struct Events {
    ring: AsyncFd<RingBuf<MapData>>,
    decoder: Decoder,
    tallies: maps::HashMap<MapData, Raw<Sighting>, Raw<Tally>>,
}

impl Events {
    pub(super) fn open(programs: &Programs) -> Result<Self> {
        let ring = programs.typed("EVENTS")?;
        // SAFETY: the ring owns its descriptor, and never swaps it.
        let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) };
        Ok(Self {
            ring: ring.map_err(std::io::Error::from)?,
            decoder: Decoder {
                names: programs.typed("NAMES")?,
                users: programs.typed("USERS")?,
                topics: programs.typed("TOPICS")?,
                kept_users: HashSet::new(),
                cache: HashMap::new(),
                last_heard: IndexMap::new(),
            },
            tallies: programs.typed("TALLIES")?,
        })
    }

    /// All that the maps tell of what happened before this daemon.
    pub(super) fn inherit(&mut self, maps: &mut Maps, policy: &Policy) -> Result<Inheritance> {
        let unread = self.take_all();
        let (decoder, mut observations, mut alive) =
            (&mut self.decoder, Vec::new(), HashSet::new());
        entries(decoder.topics.map(), |id, name: layout::Name| {
            let (id, name) = (TopicId(id), Name::from_wire(name.as_bytes()));
            observations.push(Observation::TopicName { id, name, source: TopicSource::Metadata });
        })?;
        let mut outdated = Vec::new();
        entries(maps.flows.map(), |key: FlowKey, flow: Flow| {
            let (talk, ends) = (&flow.conversation, endpoints(&key));
            let is_followed_rightly = policy.listener_at(&ends).is_some_and(|listener| {
                listener.is_read() == (talk.is_tls == 0)
                    && (listener.role == Role::Replication) == (flow.is_replication != 0)
            });
            if is_followed_rightly {
                alive.insert(ConnectionId(talk.flow));
                observations.push(decoder.connection(flow.event(&key)));
            } else {
                outdated.push(ends);
            }
        })?;
        outdated.iter().try_for_each(|ends| maps.forget(ends))?;
        observations
            .extend(unread.into_iter().filter(|one| !matches!(one, Observation::Connection(..))));
        entries(self.tallies.map(), |sighting: Sighting, tally: Tally| {
            decoder.last_heard.insert(sighting, Instant::now());
            observations
                .extend(decoder.sighting(sighting, Amount { bytes: 0, ..tally.unreported }));
        })?;
        Ok(Inheritance { observations, classes: maps.assignments(|id| alive.contains(&id))? })
    }

    /// Every connection as it is now, to make up for events that found the ring full.
    pub(super) fn sweep(&mut self, maps: &Maps) -> Result<Vec<Observation>> {
        // Older events would undo it.
        let mut all = self.take_all();
        entries(maps.flows.map(), |key, flow: Flow| {
            all.push(self.decoder.connection(flow.event(&key)))
        })?;
        Ok(all)
    }

    /// Enough to empty the ring once, however fast it is filled.
    fn take_all(&mut self) -> Vec<Observation> {
        let rounds =
            layout::EVENT_RING_BYTES / size_of::<SightingEvent>() / MAX_BATCH / BATCHES_A_ROUND;
        (0..=rounds).flat_map(|_| self.take_ready()).collect()
    }

    /// Waits for events, and gives those that are there. Cancelling it loses none.
    pub async fn next(&mut self) -> Result<Vec<Observation>> {
        let mut ready = self.ring.readable_mut().await?;
        let (observations, emptied) = self.decoder.read(ready.get_inner_mut());
        if emptied {
            ready.clear_ready();
        }
        Ok(observations)
    }

    /// Gives the events that are there, without waiting.
    pub fn take_ready(&mut self) -> Vec<Observation> {
        let mut all = Vec::new();
        for _ in 0..BATCHES_A_ROUND {
            let (batch, is_empty) = self.decoder.read(self.ring.get_mut());
            all.extend(batch);
            if is_empty {
                break;
            }
        }
        all
    }

    /// Removes the tallies that have sent no event for `silence`, and gives what they still held.
    pub fn collect_silent(&mut self, silence: Duration) -> Vec<Observation> {
        let now = Instant::now();
        let silent: Vec<_> =
            self.decoder.last_heard.extract_if(.., |_, at| now - *at >= silence).collect();
        let rest = |(sighting, _)| {
            let Raw(tally) = self.tallies.get(&Raw(sighting), 0).ok()?;
            self.tallies.remove(&Raw(sighting)).ok()?;
            self.decoder.sighting(sighting, tally.unreported)
        };
        silent.into_iter().filter_map(rest).collect()
    }
}

struct Decoder {
    names: maps::HashMap<MapData, NameHash, Raw<layout::Name>>,
    users: maps::HashMap<MapData, NameHash, Raw<layout::Name>>,
    topics: maps::HashMap<MapData, [u8; 16], Raw<layout::Name>>,
    kept_users: HashSet<NameHash>,
    cache: HashMap<NameHash, Name>,
    /// Under churn a `HashMap` would grow to four times its entries. This one only its index.
    last_heard: IndexMap<Sighting, Instant>,
}

impl Decoder {
    /// Also tells whether the ring is now empty.
    fn read(&mut self, ring: &mut RingBuf<MapData>) -> (Vec<Observation>, bool) {
        let (mut observations, now) = (Vec::new(), Instant::now());
        for _ in 0..MAX_BATCH {
            let Some(event) = ring.next() else { return (observations, true) };
            if let Ok(event) = try_pod_read_unaligned(&event) {
                observations.push(self.connection(event));
            } else if event.len() == size_of::<layout::SurgeEvent>() {
                observations.push(Observation::Surge);
            } else if let Ok(SightingEvent { sighting, amount }) = try_pod_read_unaligned(&event) {
                // Past this, most have no tally to collect, since the kernel's map is full too.
                if !sighting.activity.is_mutation()
                    && (self.last_heard.len() < 2 * layout::MAX_TALLIES
                        || self.last_heard.contains_key(&sighting))
                {
                    self.last_heard.insert(sighting, now);
                }
                observations.extend(self.sighting(sighting, amount));
            }
        }
        (observations, false)
    }

    /// None if the name was evicted first. Most come again with the next request.
    fn name(&mut self, hash: NameHash) -> Option<Name> {
        if hash == 0 {
            return None;
        }
        if let Some(name) = self.cache.get(&hash) {
            return Some(name.clone());
        }
        let Raw(name) = self.names.get(&hash, 0).or_else(|_| self.users.get(&hash, 0)).ok()?;
        let name = Name::from_wire(name.as_bytes());
        if self.cache.len() >= layout::MAX_NAMES {
            self.cache.clear();
        }
        self.cache.insert(hash, name.clone());
        Some(name)
    }

    /// The next daemon will need the name, and no client will say it again.
    fn lasting_name(&mut self, hash: NameHash) -> Option<Name> {
        let name = self.name(hash)?;
        // Those in use are then written again, long before the map would evict them.
        if self.kept_users.len() >= layout::MAX_USERS / 4 {
            self.kept_users.clear();
        }
        if self.kept_users.insert(hash) {
            let _ = self.users.insert(&hash, &Raw(layout::Name::new(name.raw().as_bytes())), 0);
        }
        Some(name)
    }

    /// Likewise. Ids are never reused, so a full map starts again from those still in use.
    fn keep_topic(&mut self, id: TopicId, name: &Name) {
        if self.topics.insert(&id.0, &Raw(layout::Name::new(name.raw().as_bytes())), 0).is_err() {
            let all: Vec<_> = self.topics.keys().flatten().collect();
            all.iter().for_each(|id| _ = self.topics.remove(id));
        }
    }

    fn connection(&mut self, event: FlowEvent) -> Observation {
        let has = |flag| event.flags & flag != 0;
        let layout::Identity { client_id, user, software_name, software_version, server_name } =
            event.identity;
        let unescaped =
            |user: Name| user.raw().replace("=2C", ",").replace("=3D", "=").as_str().into();
        let software = self.name(software_name).zip(self.name(software_version));
        let identity = Identity {
            client_id: self.name(client_id),
            user: self
                .lasting_name(user)
                .map(|user| if has(FlowEvent::SCRAM) { unescaped(user) } else { user }),
            software: software
                .map(|(name, version)| format!("{} {}", name.raw(), version.raw()).as_str().into()),
            sni: self
                .lasting_name(server_name)
                .map(|name| name.raw().to_ascii_lowercase().as_str().into()),
        };
        let state = ConnectionState {
            endpoints: endpoints(&event.key),
            identity,
            bytes: PerDirection { produce: Bytes(event.bytes_in), fetch: Bytes(event.bytes_out) },
            from_start: has(FlowEvent::FROM_START),
            closed: has(FlowEvent::CLOSED),
        };
        Observation::Connection(ConnectionId(event.id), state)
    }

    fn sighting(&mut self, sighting: Sighting, amount: Amount) -> Option<Observation> {
        let Sighting { flow, activity, topic, group, partition } = sighting;
        let connection = ConnectionId(flow);
        let id = (topic.id != [0; 2]).then(|| TopicId(bytemuck::cast(topic.id)));
        let name = self.name(topic.name);
        if activity == Activity::NAMING {
            let name = name.filter(|name| !name.raw().is_empty())?;
            self.keep_topic(id?, &name);
            return Some(Observation::TopicName { id: id?, name, source: TopicSource::Metadata });
        }
        let topic = id.map(TopicRef::Id).or(name.map(TopicRef::Name));
        if activity.is_mutation() {
            // A topic that takes the broker's default has at least one.
            let mutation = match activity {
                Activity::SIZING => Mutation::AtLeast(partition.max(1) as u32),
                Activity::PLACING => Mutation::AtLeast(partition.max(0) as u32 + 1),
                _ => Mutation::Delete,
            };
            return Some(Observation::Mutation { connection, topic: topic?, mutation });
        }
        let subject = topic.map(|topic| Subject { topic, partition: partition.try_into().ok() });
        let direction = match activity {
            Activity::PRODUCE => Direction::Produce,
            Activity::FETCH => Direction::Fetch,
            _ => return Some(Observation::Group { connection, group: self.name(group)?, subject }),
        };
        let Amount { bytes, offset, watermark } = amount;
        let progress = Progress {
            bytes: Bytes(bytes),
            offset: offset.try_into().ok(),
            watermark: watermark.try_into().ok(),
        };
        Some(Observation::Partition { connection, direction, subject: subject?, progress })
    }
}
