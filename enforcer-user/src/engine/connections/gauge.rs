//! A rate, from bytes that are reported a few times a second.

use std::time::{Duration, Instant};

use crate::model::{Bytes, Rate};

const WINDOW: Duration = Duration::from_millis(900);
/// An active source is heard of at least once a second, and the leisure after that.
const SILENCE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug)]
pub struct Gauge {
    total: Bytes,
    /// When the current window began, and the total then.
    mark: (Instant, Bytes),
    /// Over the window before.
    rate: Rate,
}

impl Gauge {
    /// For a source that has sent `total` before.
    pub fn new(now: Instant, total: Bytes) -> Self {
        Self { total, mark: (now, total), rate: Rate::ZERO }
    }

    pub fn total(&self) -> Bytes {
        self.total
    }

    pub fn add(&mut self, now: Instant, bytes: Bytes) {
        self.total.0 += bytes.0;
        let (since, before) = self.mark;
        if now - since >= WINDOW {
            self.rate = Rate::of(Bytes(self.total.0 - before.0), now - since);
            self.mark = (now, self.total);
        }
    }

    pub fn rate(&self, now: Instant, leisure: Duration) -> Rate {
        if self.idle(now) > SILENCE + leisure { Rate::ZERO } else { self.rate }
    }

    /// Right to within a window.
    pub fn idle(&self, now: Instant) -> Duration {
        now - self.mark.0
    }
}
