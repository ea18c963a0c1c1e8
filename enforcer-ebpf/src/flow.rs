//! What the kernel keeps for each connection, and when the daemon hears of it.

use bytemuck::{Pod, Zeroable};

use crate::edit::Edits;
use crate::kafka::Conversation;
use crate::lane::Lane;
use crate::maps::{Amount, ClassIndex, FlowEvent, FlowKey};
use crate::meter::{Bucket, MILLISECOND, Nanos, SECOND};
use crate::packet::{Segment, Seq};
use crate::pressure::{Postponement, Turn};
use crate::sequence::Sequence;
use crate::strain::Strain;
use crate::window::{Path, Timer};

/// Repeating events tells the daemon that a connection lives, and makes up for any it missed.
const FLOW_REPORT_INTERVAL: Nanos = SECOND;
const TALLY_REPORT_INTERVAL: Nanos = 250 * MILLISECOND;
/// With fewer new bytes than this, a report may be put off where there are very many to make.
pub const LIGHT: u64 = 64 << 10;

/// A stream that cannot be read is a producer's if it has sent so many times what it got, and so much more.
const PRODUCER: (u64, u64) = (8, 64 << 10);

/// Whether an event wakes the daemon, or waits for its next round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    News,
    Routine,
}

#[inline(always)]
fn is_due(at: Nanos, now: Nanos, bytes: u64, leisure: Nanos) -> bool {
    now >= at + if bytes < LIGHT { leisure } else { 0 }
}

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
    pub strain: Strain,
    pub postponed: Postponement,
    /// When the broker last got bytes or answered, while that is timed.
    pub served_from: Nanos,
    /// As of its latest payload.
    pub class: ClassIndex,
    /// Fetch requests so far, until their number no longer matters.
    pub fetches: u32,
    /// [`Settings::classing`](crate::maps::Settings) when `class` was looked up.
    pub classing: u64,
    pub is_replication: u64,
    next_report: Nanos,
    bytes_in: u64,
    bytes_out: u64,
    reported_bytes: u64,
    reported_revision: u32,
    padding: u32,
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
        let talk = &mut self.conversation;
        if talk.closed != u32::from(ends) && (ends || (!incoming && segment.len != 0)) {
            talk.closed = u32::from(ends);
            self.next_report = 0;
        }
    }

    #[inline(always)]
    fn seems_to_produce(&self) -> bool {
        self.bytes_in > self.bytes_out.wrapping_mul(PRODUCER.0).wrapping_add(PRODUCER.1)
    }

    /// Whether it has no long polls.
    #[inline(always)]
    pub fn only_produces(&self) -> bool {
        let talk = &self.conversation;
        if talk.is_read() { talk.asked.only_produces() } else { self.seems_to_produce() }
    }

    #[inline(always)]
    pub fn brings_records(&self, incoming: &Segment) -> bool {
        let talk = &self.conversation;
        if talk.is_read() {
            talk.asked.is_in_produce(incoming.seq)
        } else {
            self.seems_to_produce()
        }
    }

    /// Those that have begun since the last call. In a stream that cannot be read, all count as one
    /// until the broker answers.
    #[inline(always)]
    pub fn take_requests(&mut self) -> u32 {
        let read = self.conversation.asked.take_count();
        if self.conversation.is_read() { read } else { u32::from(self.incoming.turn.bytes() == 0) }
    }

    #[inline(always)]
    pub fn is_report_due(&self, now: Nanos, leisure: Nanos) -> bool {
        let bytes = (self.bytes_in + self.bytes_out).wrapping_sub(self.reported_bytes);
        self.conversation.revision != self.reported_revision
            || is_due(self.next_report, now, bytes, leisure)
    }

    #[inline(always)]
    pub fn event(&self, key: &FlowKey) -> FlowEvent {
        let talk = &self.conversation;
        FlowEvent {
            id: talk.flow,
            identity: talk.identity,
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
            key: *key,
            flags: talk.flags | (talk.closed * FlowEvent::CLOSED),
        }
    }

    /// Offers an event to `send`. One that is refused is made up for by the next, or by a sweep.
    #[inline(always)]
    pub fn report(
        &mut self,
        key: &FlowKey,
        now: Nanos,
        send: impl FnOnce(&FlowEvent, Urgency) -> bool,
    ) {
        let revision = self.conversation.revision;
        let is_news = revision != self.reported_revision || self.reported_bytes == 0;
        send(&self.event(key), if is_news { Urgency::News } else { Urgency::Routine });
        self.next_report = now + FLOW_REPORT_INTERVAL;
        (self.reported_revision, self.conversation.stored_client_id) = (revision, 0);
        self.reported_bytes = self.bytes_in + self.bytes_out;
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
    pub fn add(
        &mut self,
        amount: &Amount,
        now: Nanos,
        leisure: Nanos,
        send: impl FnOnce(&Amount, Urgency) -> bool,
    ) {
        let sum = &mut self.unreported;
        sum.bytes += amount.bytes;
        if amount.offset >= 0 {
            sum.offset = amount.offset;
        }
        if amount.watermark >= 0 {
            sum.watermark = amount.watermark;
        }
        let is_news = sum.bytes > self.reported_bytes && (leisure == 0 || sum.bytes >= LIGHT);
        if (is_news || is_due(self.next_report, now, sum.bytes, leisure))
            && send(sum, if is_news { Urgency::News } else { Urgency::Routine })
        {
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
            tally.add(&amount, SECOND + tick * MILLISECOND, 0, |sum, _| {
                let accepted = !(2000..3000).contains(&tick);
                sent.extend(accepted.then_some(sum.bytes));
                accepted
            });
        }
        assert!(sent.len() < 50, "{} events", sent.len());
        assert_eq!(sent.iter().sum::<u64>() + tally.unreported.bytes, 100_010);
    }

    #[test]
    fn only_a_light_tally_is_put_off() {
        let events = |bytes| {
            let amount = Amount { bytes, offset: -1, watermark: -1 };
            let (mut tally, mut events) = (Tally::after(&amount, 0), 0);
            for second in 1..=33 {
                tally.add(&amount, second * SECOND, 10 * SECOND, |_, _| {
                    events += 1;
                    true
                });
            }
            events
        };
        assert_eq!([events(100), events(LIGHT)], [3, 33]);
    }
}
