//! What the kernel keeps for each connection, and when the daemon hears of it.

use bytemuck::{Pod, Zeroable};

use crate::edit::Edits;
use crate::kafka::Conversation;
use crate::lane::Lane;
use crate::maps::{Amount, ClassIndex, FlowEvent, FlowKey};
use crate::meter::{Bucket, MILLISECOND, Nanos, SECOND};
use crate::packet::{Segment, Seq};
use crate::pressure::Turn;
use crate::sequence::Sequence;
use crate::window::{Path, Timer};

/// Repeating events tells the daemon that a connection lives, and makes up for any it missed.
const FLOW_REPORT_INTERVAL: Nanos = SECOND;
const TALLY_REPORT_INTERVAL: Nanos = 250 * MILLISECOND;

/// What is known of a connection before its first byte.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Handshake {
    /// When the broker sent its SYN-ACK, or zero. Only then do the next two hold.
    pub answered: Nanos,
    pub first_request: Seq,
    pub first_response: Seq,
    pub path: Path,
}

/// One direction of a connection.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Half {
    pub lane: Lane,
    pub sequence: Sequence,
    pub turn: Turn,
    pub edits: Edits,
    /// For frames without records, which may pass in the control class.
    pub small_talk: Bucket,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Flow {
    pub conversation: Conversation,
    pub incoming: Half,
    pub outgoing: Half,
    pub path: Path,
    pub timer: Timer,
    /// As of its latest payload.
    pub class: ClassIndex,
    /// Fetch requests so far, until their number no longer matters.
    pub fetches: u32,
    pub is_replication: u64,
    next_report: Nanos,
    bytes_in: u64,
    bytes_out: u64,
    reported_revision: u32,
    closed: u32,
}

impl Flow {
    #[inline(always)]
    pub fn half(&mut self, incoming: bool) -> &mut Half {
        if incoming { &mut self.incoming } else { &mut self.outgoing }
    }

    /// Counts a segment, and follows whether the connection is open. Anyone can send a FIN or a
    /// reset that the broker ignores, so the broker's next bytes reopen it.
    #[inline(always)]
    pub fn track(&mut self, segment: &Segment, incoming: bool) {
        *if incoming { &mut self.bytes_in } else { &mut self.bytes_out } += u64::from(segment.len);
        let ends = segment.has(Segment::FIN | Segment::RST);
        if self.closed != u32::from(ends) && (ends || (!incoming && segment.len != 0)) {
            self.closed = u32::from(ends);
            self.next_report = 0;
        }
    }

    /// Offers an event to `send` if one is due. One that is refused is offered again next time.
    #[inline(always)]
    pub fn report(&mut self, key: &FlowKey, now: Nanos, send: impl FnOnce(&FlowEvent) -> bool) {
        let (talk, revision) = (&self.conversation, self.conversation.revision);
        if revision == self.reported_revision && now < self.next_report {
            return;
        }
        let event = FlowEvent {
            id: talk.flow,
            identity: talk.identity,
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
            key: *key,
            flags: talk.flags | (self.closed * FlowEvent::CLOSED),
        };
        if send(&event) {
            self.next_report = now + FLOW_REPORT_INTERVAL;
            self.reported_revision = revision;
        }
    }
}

/// Adds up one sighting between events. The daemon collects the rest of one that falls silent.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub unreported: Amount,
    reported_bytes: u64,
    next_report: Nanos,
}

impl Tally {
    /// The tally of a sighting whose first `amount` has just been reported.
    #[inline(always)]
    pub fn after(amount: &Amount, now: Nanos) -> Self {
        Self {
            unreported: Amount { bytes: 0, ..*amount },
            reported_bytes: amount.bytes,
            next_report: now + TALLY_REPORT_INTERVAL,
        }
    }

    /// Adds `amount`, and offers the sum to `send` if that is due: at once when its bytes are more
    /// than all before, so that a topic which takes over is classed without delay.
    #[inline(always)]
    pub fn add(&mut self, amount: &Amount, now: Nanos, send: impl FnOnce(&Amount) -> bool) {
        let sum = &mut self.unreported;
        sum.bytes += amount.bytes;
        if amount.offset >= 0 {
            sum.offset = amount.offset;
        }
        if amount.watermark >= 0 {
            sum.watermark = amount.watermark;
        }
        if (now >= self.next_report || sum.bytes > self.reported_bytes) && send(sum) {
            self.reported_bytes += sum.bytes;
            sum.bytes = 0;
            self.next_report = now + TALLY_REPORT_INTERVAL;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tally_reports_rarely_and_keeps_what_was_refused() {
        let amount = Amount { bytes: 10, offset: -1, watermark: -1 };
        let (mut tally, mut sent) = (Tally::after(&amount, SECOND), vec![amount.bytes]);
        for tick in 1..=10_000 {
            tally.add(&amount, SECOND + tick * MILLISECOND, |sum| {
                let accepted = !(2000..3000).contains(&tick);
                sent.extend(accepted.then_some(sum.bytes));
                accepted
            });
        }
        assert!(sent.len() < 50, "{} events", sent.len());
        assert_eq!(sent.iter().sum::<u64>() + tally.unreported.bytes, 100_010);
    }
}
