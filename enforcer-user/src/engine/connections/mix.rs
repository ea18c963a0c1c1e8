//! Picks one class for a connection whose topics belong to several.

use std::time::{Duration, Instant};

use crate::model::ClassId;

const HALF_LIFE: Duration = Duration::from_secs(2);
/// A class takes over once it has this many times the current one's bytes, so that an even mix
/// does not flap.
const HYSTERESIS: f64 = 1.25;

/// A count of bytes in which old ones fade.
#[derive(Clone, Copy, Debug)]
pub struct Recent {
    bytes: f64,
    at: Instant,
}

impl Recent {
    pub fn new(now: Instant) -> Self {
        Self { bytes: 0.0, at: now }
    }

    pub fn get(self, now: Instant) -> f64 {
        self.bytes * (-(now - self.at).div_duration_f64(HALF_LIFE)).exp2()
    }

    pub fn add(&mut self, now: Instant, bytes: f64) {
        *self = Self { bytes: self.get(now) + bytes, at: now };
    }

    pub fn last_added(self) -> Instant {
        self.at
    }
}

/// A connection's recent bytes by class, of which most have one.
#[derive(Default)]
pub struct Mix {
    bytes: Vec<(ClassId, f64)>,
    at: Option<Instant>,
}

impl Mix {
    /// Where reports may be `late`, old bytes fade more slowly, or the latest report would decide.
    pub fn add(&mut self, now: Instant, late: Duration, class: ClassId, bytes: f64) {
        let elapsed = now - self.at.replace(now).unwrap_or(now);
        let kept = (-elapsed.div_duration_f64(HALF_LIFE + 2 * late)).exp2();
        self.bytes.iter_mut().for_each(|(_, bytes)| *bytes *= kept);
        match self.bytes.iter_mut().find(|(known, _)| *known == class) {
            Some((_, sum)) => *sum += bytes,
            None => {
                self.bytes.reserve_exact(1);
                self.bytes.push((class, bytes));
            }
        }
    }

    /// Each class's fraction of the whole.
    pub fn parts(&self) -> impl Iterator<Item = (ClassId, f64)> {
        let whole: f64 = self.bytes.iter().map(|(_, bytes)| bytes).sum();
        self.bytes.iter().map(move |(class, bytes)| (*class, bytes / whole))
    }

    /// None if the connection has no topics.
    pub fn choose(&self, current: ClassId) -> Option<ClassId> {
        let score = |&(class, bytes): &(ClassId, f64)| {
            (class, bytes * if class == current { HYSTERESIS } else { 1.0 })
        };
        let best = self
            .bytes
            .iter()
            .map(score)
            .max_by(|a, b| a.1.total_cmp(&b.1).then((a.0 == current).cmp(&(b.0 == current))));
        best.map(|(class, _)| class)
    }
}
