//! Picks one class for a connection whose topics belong to several.

use std::collections::BTreeMap;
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

/// A connection's recent bytes by class.
#[derive(Default)]
pub struct Mix(BTreeMap<ClassId, Recent>);

impl Mix {
    pub fn add(&mut self, now: Instant, class: ClassId, bytes: f64) {
        self.0.entry(class).or_insert(Recent::new(now)).add(now, bytes);
    }

    /// Each class's fraction of the whole.
    pub fn parts(&self, now: Instant) -> impl Iterator<Item = (ClassId, f64)> {
        let whole: f64 = self.0.values().map(|recent| recent.get(now)).sum();
        self.0.iter().map(move |(&class, recent)| (class, recent.get(now) / whole))
    }

    /// None if the connection has no topics.
    pub fn choose(&self, now: Instant, current: ClassId) -> Option<ClassId> {
        let score = |(&class, recent): (&ClassId, &Recent)| {
            (class, recent.get(now) * if class == current { HYSTERESIS } else { 1.0 })
        };
        let best = self
            .0
            .iter()
            .map(score)
            .max_by(|a, b| a.1.total_cmp(&b.1).then((a.0 == current).cmp(&(b.0 == current))));
        best.map(|(class, _)| class)
    }
}
