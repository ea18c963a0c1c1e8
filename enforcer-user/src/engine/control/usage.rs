//! Rates, queues and framing, from the kernel's counters.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::engine::keys::Renumbering;
use crate::engine::tree::Tree;
use crate::model::{Bytes, ClassId, Rate, Reading};

/// The span of the rates that are reported.
const REPORTED: Duration = Duration::from_secs(1);
/// The span of the rates that shares follow. Older readings are kept only this far apart.
const RECENT: Duration = Duration::from_millis(140);
/// A queue is judged from this many readings: even a busy class's empties now and then.
const QUEUE_READINGS: usize = 3;
const FRAMING_HALF_LIFE: Duration = Duration::from_millis(500);
const CROWD_HALF_LIFE: Duration = Duration::from_millis(50);

/// One sum over another, where old terms fade only as new ones come.
#[derive(Clone, Copy, Default)]
struct Ratio(f64, f64);

impl Ratio {
    fn add(&mut self, kept: f64, above: u64, below: u64) {
        if below != 0 {
            *self = Self(self.0 * kept + above as f64, self.1 * kept + below as f64);
        }
    }

    fn get(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

/// One direction's readings.
#[derive(Default)]
pub struct Usage {
    /// The newest first.
    history: VecDeque<(Instant, Vec<Reading>)>,
    /// Whether a class has been read before. Its counters may be older than this daemon.
    is_known: Vec<bool>,
    /// By class, with all below it: frames over payload.
    framing: Vec<Ratio>,
    /// By leaf: all bytes over those of its busiest connection.
    crowds: Vec<Ratio>,
}

impl Usage {
    pub fn renumber(&mut self, ids: &Renumbering) {
        self.history.iter_mut().for_each(|(_, readings)| ids.apply(readings, Reading::default()));
        ids.apply(&mut self.is_known, false);
        ids.apply(&mut self.framing, Ratio::default());
        ids.apply(&mut self.crowds, Ratio::default());
    }

    pub fn record(&mut self, now: Instant, tree: &Tree, readings: Vec<Reading>) {
        self.is_known.resize(readings.len(), false);
        for (index, is_known) in self.is_known.iter_mut().enumerate().filter(|(_, known)| !**known)
        {
            *is_known = true;
            for (_, older) in &mut self.history {
                older.resize(readings.len(), Reading::default());
                older[index] = Reading { backlog: Bytes(0), ..readings[index] };
            }
        }
        let elapsed = self.history.front().map_or(Duration::ZERO, |(then, _)| now - *then);
        self.history.push_front((now, readings));
        let mut older = None;
        for age in (0..self.history.len()).rev() {
            let at = self.history[age].0;
            if now - at >= 2 * RECENT && older.is_some_and(|older| at - older < RECENT) {
                self.history.remove(age);
            } else {
                older = Some(at);
            }
        }
        if let Some(oldest) = self.history.iter().position(|(at, _)| now - *at >= REPORTED) {
            self.history.truncate((oldest + 1).max(QUEUE_READINGS));
        }

        let kept = |half_life| (-elapsed.div_duration_f64(half_life)).exp2();
        let (framing_kept, crowd_kept) = (kept(FRAMING_HALF_LIFE), kept(CROWD_HALF_LIFE));
        self.framing.resize(tree.size(), Ratio::default());
        self.crowds.resize(tree.size(), Ratio::default());
        let mut below = vec![(0, 0); tree.size()];
        for id in tree.ids().rev() {
            let (new, old) = (self.reading(id, 0), self.reading(id, 1));
            let own = new.bytes.total().0.saturating_sub(old.bytes.total().0);
            self.crowds[id.index()].add(crowd_kept, own, new.busiest.0);
            let payload = below[id.index()].0 + own;
            let headers = below[id.index()].1 + new.headers.0.saturating_sub(old.headers.0);
            self.framing[id.index()].add(framing_kept, payload + headers, payload);
            if let Some(parent) = tree[id].parent {
                below[parent.index()].0 += payload;
                below[parent.index()].1 += headers;
            }
        }
    }

    fn reading(&self, id: ClassId, age: usize) -> Reading {
        let readings = self.history.get(age).or(self.history.back()).map(|(_, readings)| readings);
        readings.and_then(|all| all.get(id.index())).copied().unwrap_or_default()
    }

    pub fn latest(&self, id: ClassId) -> Reading {
        self.reading(id, 0)
    }

    /// How fast `count` has grown over about `span`.
    fn growth(&self, id: ClassId, span: Duration, count: impl Fn(Reading) -> u64) -> Rate {
        let Some((now, _)) = self.history.front() else { return Rate::ZERO };
        let age = self.history.iter().position(|(at, _)| *now - *at >= span);
        let age = age.unwrap_or(self.history.len() - 1);
        let grown = count(self.latest(id)).saturating_sub(count(self.reading(id, age)));
        Rate::of(Bytes(grown), *now - self.history[age].0)
    }

    /// What has entered a leaf of late.
    pub fn arrivals(&self, id: ClassId) -> Rate {
        self.arrivals_within(id, RECENT)
    }

    /// The same, looking back no further than `span`.
    pub fn arrivals_within(&self, id: ClassId, span: Duration) -> Rate {
        self.growth(id, span.min(RECENT), |reading| reading.bytes.total().0)
    }

    /// The time between the last two readings.
    pub fn interval(&self) -> Duration {
        self.history
            .front()
            .zip(self.history.get(1))
            .map_or(Duration::ZERO, |(new, old)| new.0 - old.0)
    }

    /// The bytes of frames that left a leaf in that time. Its counters and its queue are read one
    /// after the other, so a single figure can be off, and the next makes up for it.
    pub fn last_sent(&self, id: ClassId) -> f64 {
        let (new, old) = (self.latest(id), self.reading(id, 1));
        let arrived = |reading: Reading| reading.bytes.total().0 + reading.headers.0;
        let arrived = arrived(new).saturating_sub(arrived(old)) as f64;
        // How large the dropped packets were is not known.
        if new.drops == old.drops {
            arrived + old.backlog.0 as f64 - new.backlog.0 as f64
        } else {
            0.0
        }
    }

    /// The payload that a leaf has come to owe for in that time, and what else entered it.
    pub fn last_moved(&self, id: ClassId) -> (Bytes, Bytes) {
        (
            Bytes(self.last_count(id, |one| one.owed.0)),
            Bytes(self.last_count(id, |one| one.bytes.total().0)),
        )
    }

    /// How much `count` has grown between the last two readings.
    pub fn last_count(&self, id: ClassId, count: fn(Reading) -> u64) -> u64 {
        count(self.latest(id)).saturating_sub(count(self.reading(id, 1)))
    }

    /// A leaf's, each second.
    pub fn requests(&self, id: ClassId) -> u64 {
        self.growth(id, REPORTED, |reading| reading.requests).0
    }

    /// Whether a leaf has had no sender of late whose window can be lowered.
    pub fn is_beyond_reach(&self, id: ClassId) -> bool {
        (0..self.history.len()).all(|age| self.reading(id, age).busiest == Bytes(0))
    }

    /// Whether a leaf had a queue at both readings, and dropped nothing.
    pub fn was_queued(&self, id: ClassId) -> bool {
        let (new, old) = (self.latest(id), self.reading(id, 1));
        new.backlog.min(old.backlog) > Bytes(0) && new.drops == old.drops
    }

    /// Whether most of the latest readings found more than `least` waiting.
    pub fn has_queue(&self, id: ClassId, least: Bytes) -> bool {
        let queued = (0..QUEUE_READINGS).filter(|&age| self.reading(id, age).backlog > least);
        queued.count() * 2 > QUEUE_READINGS
    }

    pub fn framing(&self, id: ClassId) -> Option<f64> {
        self.framing.get(id.index())?.get()
    }

    /// How many connections like its busiest would make up a leaf's traffic.
    pub fn crowd(&self, id: ClassId) -> f64 {
        self.crowds.get(id.index()).and_then(|crowd| crowd.get()).unwrap_or(1.0).max(1.0)
    }

    /// A leaf's rate as it is reported, with what has passed on credit.
    pub fn rate(&self, id: ClassId) -> Rate {
        self.growth(id, REPORTED, |reading| reading.bytes.total().0 + reading.credit.0)
    }
}
