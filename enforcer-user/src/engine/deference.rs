//! Makes produce borrowing give way while replication cannot keep up with it.
//!
//! Replication is served first in each direction. But a record comes in once and goes out once for
//! each follower, and a follower's link takes the copies of several leaders. So producers can fill a
//! link that is not the one they use.

use std::time::Duration;

use super::control::Control;
use super::tree::Tree;
use crate::model::{ClassId, Direction, PerDirection, Rate};

/// The most that replication should use of what the link offers it, and of its way to any follower.
/// What is left lets a follower make up for a burst, and keeps `acks=all` prompt.
const LINK_USE: f64 = 0.85;
/// The last window of each response is not seen to take time, so this stands for about as much.
const STRAIN: f64 = 0.5;
const SMOOTHING: Duration = Duration::from_millis(150);
/// How fast borrowing changes, in parts of itself a second, for the whole distance from those aims.
const GAIN: f64 = 2.5;
/// Borrowing keeps this part of what could be replicated. Beyond that, it is not what holds a
/// follower up, and that one is catching up.
const LEAST: f64 = 0.2;
/// Kafka's usual number, where the file gives none.
const FOLLOWERS: u64 = 2;

#[derive(Default)]
pub struct Deference {
    /// What all classes together may borrow to produce. None while they need not give way.
    pub allowed: Option<Rate>,
    link_use: f64,
    strain: f64,
}

impl Deference {
    /// Follows a reading of both directions.
    pub fn update(&mut self, tree: &Tree, followers: u64, controls: &PerDirection<Control>) {
        let (Control { usage, outlook, .. }, id) = (&controls.fetch, ClassId::REPLICATION);
        let (interval, offer) = (usage.interval(), outlook.offer(id));
        let kept = (-interval.div_duration_f64(SMOOTHING)).exp();
        let used = usage.arrivals_within(id, interval).0 as f64 / offer.0 as f64;
        self.link_use = used + (self.link_use - used) * kept;
        // A reading between two responses has none.
        self.strain = (f64::from(usage.latest(id).strain) / 100.0).max(self.strain * kept);
        let slack = (LINK_USE - self.link_use).min(STRAIN - self.strain).max(-0.5);
        if slack >= 0.0 && self.allowed.is_none() {
            return;
        }

        let share = |id: ClassId| {
            controls.produce.outlook.shares.get(id.index()).map_or(Rate::ZERO, |one| one.rate)
        };
        let (reserved, borrowed) = tree.split_by_reservation(Direction::Produce, share);
        let replicable =
            offer.scaled(1, if followers > 0 { followers } else { FOLLOWERS }) - reserved;
        let before = self.allowed.unwrap_or(borrowed.min(replicable));
        // What is allowed and not used would have to be cut first.
        let before = if slack < 0.0 { before.min(borrowed.times(2.0)) } else { before };
        let allowed = before.times((GAIN * slack * interval.as_secs_f64()).exp());
        let link = tree.capacity[Direction::Produce].shaped();
        let least = replicable.times(LEAST).max(link.times(0.01));
        self.allowed = (allowed < link).then(|| allowed.max(least));
    }
}
