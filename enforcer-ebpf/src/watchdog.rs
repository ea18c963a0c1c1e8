//! Notices when the veth pair that shapes incoming packets stops returning them.
//!
//! `bpf_redirect` reports success even when its target is down or gone, which would cut the broker
//! off. So a copy of a packet goes round now and then as a probe, and while probes stay away,
//! packets skip the pair. This needs no daemon.

use bytemuck::{Pod, Zeroable};

use crate::arch::Shared;
use crate::meter::{MILLISECOND, Nanos};

const PROBE_INTERVAL: Nanos = 20 * MILLISECOND;
/// Probes skip the queues, so only a broken pair or a stalled CPU keeps them this long.
const PATIENCE: Nanos = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Watchdog {
    next_probe: Shared,
    /// When the oldest unanswered probe left, or zero.
    waiting_since: Shared,
}

impl Watchdog {
    /// Whether the caller should send a probe now.
    #[inline(always)]
    pub fn probe_due(&mut self, now: Nanos) -> bool {
        if now < self.next_probe.get() {
            return false;
        }
        self.next_probe.set(now + PROBE_INTERVAL);
        if self.waiting_since.get() == 0 {
            self.waiting_since.set(now);
        }
        true
    }

    #[inline(always)]
    pub fn probe_returned(&mut self) {
        self.waiting_since.set(0);
    }

    #[inline(always)]
    pub fn is_healthy(&self, now: Nanos) -> bool {
        let since = self.waiting_since.get();
        since == 0 || now < since + PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::SECOND;

    #[test]
    fn trips_while_probes_stay_away_but_not_after_mere_idleness() {
        let mut watchdog = Watchdog::default();
        assert!(watchdog.probe_due(SECOND));
        assert!(!watchdog.probe_due(SECOND + 1));
        watchdog.probe_returned();

        assert!(watchdog.probe_due(60 * SECOND));
        assert!(watchdog.is_healthy(60 * SECOND));
        assert!(watchdog.probe_due(60 * SECOND + PATIENCE));
        assert!(!watchdog.is_healthy(60 * SECOND + PATIENCE));
        watchdog.probe_returned();
        assert!(watchdog.is_healthy(61 * SECOND));
    }
}
