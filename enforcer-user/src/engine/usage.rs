//! Rates and demand, from the kernel's counters.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::{Bytes, ClassId, Rate, Reading, Traffic};

/// The span of the rates that are reported.
const WINDOW: Duration = Duration::from_secs(1);
/// Demand is judged from this many readings: a busy class's queue empties now and then.
const RECENT: usize = 3;

/// One direction's readings, the newest first.
#[derive(Default)]
pub struct Usage(VecDeque<(Instant, Vec<Reading>)>);

impl Usage {
    pub fn record(&mut self, now: Instant, readings: Vec<Reading>) {
        self.0.push_front((now, readings));
        if let Some(oldest) = self.0.iter().position(|(at, _)| now - *at >= WINDOW) {
            self.0.truncate(oldest + 1);
        }
    }

    fn rate(&self, id: ClassId, readings_back: usize) -> Rate {
        let then = self.0.get(readings_back).or(self.0.back());
        let (Some((now, new)), Some((then, old))) = (self.0.front(), then) else {
            return Rate::ZERO;
        };
        let bytes = new[id.index()].bytes.total().0.saturating_sub(old[id.index()].bytes.total().0);
        Rate::of(Bytes(bytes), *now - *then)
    }

    /// What a class with a queue got says nothing of what it wants.
    pub fn demand(&self, id: ClassId) -> Rate {
        let queued = self
            .0
            .iter()
            .take(RECENT)
            .filter(|(_, readings)| readings[id.index()].backlog > Bytes(0));
        if queued.count() * 2 > RECENT { Rate::UNLIMITED } else { self.rate(id, RECENT) }
    }

    /// What left the class between the last two readings, and the time between them.
    pub fn last_sent(&self, id: ClassId) -> Option<(Bytes, Duration)> {
        let ((now, new), (then, old)) = (self.0.front()?, self.0.get(1)?);
        Some((Bytes(new[id.index()].sent?.0.saturating_sub(old[id.index()].sent?.0)), *now - *then))
    }

    pub fn add_to(&self, id: ClassId, traffic: &mut Traffic) {
        let Some((_, readings)) = self.0.front() else { return };
        let Reading { bytes, backlog, drops, .. } = readings[id.index()];
        traffic.rate = traffic.rate + self.rate(id, usize::MAX);
        traffic.bytes.green.0 += bytes.green.0;
        traffic.bytes.yellow.0 += bytes.yellow.0;
        traffic.bytes.red.0 += bytes.red.0;
        traffic.backlog.0 += backlog.0;
        traffic.drops += drops;
    }
}
