//! What the kernel keeps for each connection, and when the daemon hears of it.

use bytemuck::{Pod, Zeroable};

use crate::kafka::Conversation;
use crate::lane::Lane;
use crate::maps::{FlowEvent, FlowKey, NameHash};
use crate::meter::{MILLISECOND, Nanos, SECOND};
use crate::packet::{Segment, Seq};

/// Repeating events tells the daemon that a connection lives, and makes up for any it missed.
const FLOW_REPORT_INTERVAL: Nanos = SECOND;
const TALLY_REPORT_INTERVAL: Nanos = 250 * MILLISECOND;

/// Where each direction of a new connection starts.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Handshake {
    pub first_request: Seq,
    pub first_response: Seq,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub conversation: Conversation,
    incoming: Lane,
    outgoing: Lane,
    next_report: Nanos,
    reported_client_id: NameHash,
    reported_closed: u32,
    closed: u32,
}

impl Flow {
    #[inline(always)]
    pub fn lane(&mut self, incoming: bool) -> &mut Lane {
        if incoming { &mut self.incoming } else { &mut self.outgoing }
    }

    /// Follows whether the connection is open. Anyone can send a FIN or a reset that the broker
    /// ignores, so the broker's next bytes reopen it.
    #[inline(always)]
    pub fn track_closing(&mut self, segment: &Segment, incoming: bool) {
        if segment.has(Segment::FIN | Segment::RST) {
            self.closed = 1;
        } else if !incoming && segment.len != 0 && self.closed != 0 {
            self.closed = 0;
        }
    }

    /// Offers an event to `send` if one is due. One that is refused is offered again next time.
    #[inline(always)]
    pub fn report(&mut self, key: &FlowKey, now: Nanos, send: impl FnOnce(&FlowEvent) -> bool) {
        let (client_id, closed) = (self.conversation.client_id, self.closed);
        let changed = client_id != self.reported_client_id || closed != self.reported_closed;
        if (changed || now >= self.next_report)
            && send(&FlowEvent { id: self.conversation.flow, client_id, key: *key, closed })
        {
            self.next_report = now + FLOW_REPORT_INTERVAL;
            self.reported_client_id = client_id;
            self.reported_closed = closed;
        }
    }
}

/// Adds up one sighting's bytes between events.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    unreported: u64,
    reported: u64,
    next_report: Nanos,
}

impl Tally {
    /// Adds `bytes`, and offers the unreported sum to `send` if that is due: at once when it is
    /// more than all before it, so that a topic which takes over is classed without delay.
    #[inline(always)]
    pub fn add(&mut self, bytes: u32, now: Nanos, send: impl FnOnce(u64) -> bool) {
        self.unreported += u64::from(bytes);
        let unreported = self.unreported;
        if (now >= self.next_report || unreported > self.reported) && send(unreported) {
            self.reported += unreported;
            self.unreported = 0;
            self.next_report = now + TALLY_REPORT_INTERVAL;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_reports_rarely_and_keeps_what_was_refused() {
        let (mut tally, mut sent) = (Tally::default(), Vec::new());
        for tick in 0..=10_000 {
            tally.add(10, SECOND + tick * MILLISECOND, |bytes| {
                let accepted = !(2000..3000).contains(&tick);
                sent.extend(accepted.then_some(bytes));
                accepted
            });
        }
        assert_eq!(sent[0], 10);
        assert!(sent.len() < 50, "{} events", sent.len());
        assert_eq!(sent.iter().sum::<u64>() + tally.unreported, 100_010);
    }
}
