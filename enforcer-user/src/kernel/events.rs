//! Turns the programs' events into observations.

use std::collections::HashMap;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{self, MapData, RingBuf};
use bytemuck::try_pod_read_unaligned;
use enforcer_ebpf::maps::{self as layout, Activity, FlowEvent, NameHash, Sighting, SightingEvent};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::maps::{Raw, endpoints, take};
use crate::model::{ConnectionId, Direction, Name, Observation, TopicId, TopicRef, TopicSource};

/// Bounds one batch, so that a flood of events cannot keep the daemon from its other work.
const MAX_BATCH: usize = 4096;

pub struct Events {
    ring: AsyncFd<RingBuf<MapData>>,
    names: Names,
}

impl Events {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let ring = take(ebpf, "EVENTS")?;
        // SAFETY: the ring owns its descriptor, and never swaps it.
        let ring = unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) };
        Ok(Self {
            ring: ring.map_err(std::io::Error::from)?,
            names: Names { kernel: take(ebpf, "NAMES")?, cache: HashMap::new() },
        })
    }

    /// Waits for events, and gives those that are there. Cancelling it loses none.
    pub async fn next(&mut self) -> Result<Vec<Observation>> {
        let mut ready = self.ring.readable_mut().await?;
        let (observations, emptied) = self.names.read(ready.get_inner_mut());
        if emptied {
            ready.clear_ready();
        }
        Ok(observations)
    }

    /// Gives the events that are there, without waiting.
    pub fn take_ready(&mut self) -> Vec<Observation> {
        self.names.read(self.ring.get_mut()).0
    }
}

struct Names {
    kernel: maps::HashMap<MapData, NameHash, Raw<layout::Name>>,
    cache: HashMap<NameHash, Name>,
}

impl Names {
    /// Also tells whether the ring is now empty.
    fn read(&mut self, ring: &mut RingBuf<MapData>) -> (Vec<Observation>, bool) {
        let mut observations = Vec::new();
        for _ in 0..MAX_BATCH {
            let Some(event) = ring.next() else { return (observations, true) };
            if let Ok(event) = try_pod_read_unaligned(&event) {
                observations.push(self.connection(event));
            } else if let Ok(event) = try_pod_read_unaligned(&event) {
                observations.extend(self.sighting(event));
            }
        }
        (observations, false)
    }

    /// None if the name was evicted first. It comes again with the next event.
    fn get(&mut self, hash: NameHash) -> Option<Name> {
        if hash == 0 {
            return None;
        }
        if let Some(name) = self.cache.get(&hash) {
            return Some(name.clone());
        }
        let name = Name::from_wire(self.kernel.get(&hash, 0).ok()?.0.as_bytes());
        if self.cache.len() >= 4 * layout::MAX_NAMES {
            self.cache.clear();
        }
        self.cache.insert(hash, name.clone());
        Some(name)
    }

    fn connection(&mut self, event: FlowEvent) -> Observation {
        Observation::Connection {
            id: ConnectionId(event.id),
            endpoints: endpoints(&event.key),
            client_id: self.get(event.client_id),
            closed: event.closed != 0,
        }
    }

    fn sighting(&mut self, event: SightingEvent) -> Option<Observation> {
        let Sighting { flow, activity, topic, group } = event.sighting;
        let connection = ConnectionId(flow);
        let id = (topic.id != [0; 2]).then(|| TopicId(bytemuck::cast(topic.id)));
        let name = self.get(topic.name);
        if activity == Activity::NAMING {
            let name = name.filter(|name| !name.raw().is_empty())?;
            return Some(Observation::TopicName { id: id?, name, source: TopicSource::Metadata });
        }
        let topic = id.map(TopicRef::Id).or(name.map(TopicRef::Name));
        let direction = match activity {
            Activity::PRODUCE => Direction::Produce,
            Activity::FETCH => Direction::Fetch,
            _ => return Some(Observation::Group { connection, group: self.get(group)?, topic }),
        };
        Some(Observation::Topic { connection, direction, topic: topic?, bytes: event.bytes })
    }
}
