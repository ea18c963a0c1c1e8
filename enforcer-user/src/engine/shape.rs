//! Works out the meters and the HTB tree that hold with or without the daemon.

use std::ops::Add;
use std::time::Duration;

use super::control::pressure;
use super::control::tuner;
use super::shares::{self, Share};
use super::tree::Tree;
use crate::model::*;

/// How much of its rate a class may save up.
const BURST: Duration = Duration::from_millis(20);
/// What the link as a whole may save up. It covers late timers, and all of it can end up in the
/// switch's queue, ahead of reserved traffic.
const LINK_BURST: Duration = Duration::from_millis(2);
/// The same goes for a green lane, so beyond two small frames it saves up even less.
const GREEN_BURST: (Bytes, Duration) = (Bytes(64 << 10), Duration::from_millis(2));
/// A full queue drops, and a drop costs a retransmission, so queues hold this long at the ceiling.
const QUEUE_TIME: Duration = Duration::from_millis(250);
/// Room for the default windows of a few Kafka connections, however slow the class.
const MIN_QUEUE: Bytes = Bytes(1 << 20);
/// For the queues of the policy's classes in one direction together.
const QUEUE_BUDGET: Bytes = Bytes(512 << 20);
/// The nth copy that is added gets an nth of this, and at least one aggregate. That keeps all
/// copies within the same budget again, without knowing how many will come.
const COPY_QUEUE: (Bytes, Bytes) = (Bytes(32 << 20), Bytes(128 << 10));
/// The part of the link that classes which are promised nothing may use for small frames.
const TRICKLE_PER_MILLE: u64 = 5;
/// The part that frames without records may use in the control class.
const SMALL_TALK_PER_MILLE: u64 = 50;
/// One part in this many of a reservation is open to small frames that skip the queue. What they
/// leave, the class's node lends to its borrowing leaf.
const GREEN_PART: u64 = 8;
/// So is one part in this many of what the class borrows when all are busy.
const BORROWED_GREEN_PART: u64 = 4;

fn allowance(rate: Rate, time: Duration) -> Allowance {
    Allowance { rate, burst: rate.during(time).max(Bytes(SEGMENT_PAYLOAD)) }
}

fn green(payload: Rate) -> Allowance {
    let Allowance { rate, burst } = allowance(framed(payload), BURST);
    Allowance { rate, burst: burst.min(GREEN_BURST.0.max(rate.during(GREEN_BURST.1))) }
}

/// The part of a reservation that a borrowing leaf has whatever its ceiling.
pub fn own_part(reservation: Rate) -> Rate {
    reservation - reservation.scaled(1, GREEN_PART)
}

/// HTB's ceiling for a class that may have `rate`, in frames.
pub fn ceiling(terms: &Terms, direction: Direction, rate: Rate) -> Allowance {
    let time = terms.limit[direction].zip(terms.burst[direction]);
    allowance(rate, time.map_or(BURST, |(limit, burst)| limit.time_for(burst)))
}

/// A full link exceeds this within about ten milliseconds.
pub fn surge(capacity: Capacity) -> Allowance {
    allowance(capacity.shaped().scaled(3, 4), Duration::from_millis(3))
}

pub fn shape(tree: &Tree, direction: Direction) -> Shape {
    let link = tree.capacity[direction].shaped();
    let all_busy = shares::all_busy(tree, direction);
    let leaves_below = tree.gather(|_| 1, u64::add);
    let leaves = tree.leaves().count() as u64;

    // The green leaf asks no ancestor, so all lanes must fit inside every limit above them.
    let lane = |id: ClassId, Share { rate, .. }| {
        let spare_within = |above: ClassId| {
            let terms = &tree[above].terms;
            let spare = terms.limit[direction]? - terms.reservation[direction];
            Some(spare.scaled(1, 4 * leaves_below[above.index()]))
        };
        let trickle = link.scaled(TRICKLE_PER_MILLE, 1000 * leaves);
        let trickle = tree.lineage(id).filter_map(spare_within).fold(trickle, Rate::min);
        let reservation = tree[id].terms.reservation[direction];
        let borrowed = (rate - reservation).scaled(1, BORROWED_GREEN_PART);
        reservation.scaled(1, GREEN_PART) + borrowed.max(trickle)
    };
    let mut classes = Vec::<ClassShape>::new();
    for id in tree.ids() {
        let green = match tree[id].parent {
            Some(parent) if tree[id].is_copy => {
                copy_lane(tree, id, direction, &classes[parent.index()])
            }
            _ if id == ClassId::CONTROL => green(link.scaled(SMALL_TALK_PER_MILLE, 1000)),
            _ => green(lane(id, all_busy[id.index()])),
        };
        // Rounded, so that a reload that adds a class need not resize all queues.
        let most_queued = Bytes(QUEUE_BUDGET.0 / leaves.next_power_of_two());
        classes.push(class(tree, id, direction, green, most_queued, all_busy[id.index()].rate));
    }
    Shape { link: allowance(framed(link), LINK_BURST), classes }
}

/// For the `nth` copy that is added to a running tree, below a class of the shape `parent`.
pub fn copy(
    tree: &Tree,
    id: ClassId,
    direction: Direction,
    parent: &ClassShape,
    nth: u64,
) -> ClassShape {
    let most_queued = Bytes(COPY_QUEUE.0.0 / nth).max(COPY_QUEUE.1);
    class(tree, id, direction, copy_lane(tree, id, direction, parent), most_queued, Rate::ZERO)
}

/// Half of the lane that all copies share, so that no single one can shut the others out.
fn copy_lane(tree: &Tree, id: ClassId, direction: Direction, parent: &ClassShape) -> Allowance {
    let within_limit =
        tree[id].terms.limit[direction].map(|limit| limit.scaled(1, BORROWED_GREEN_PART));
    green(parent.green.rate.scaled(1, 2).min(within_limit.unwrap_or(Rate::UNLIMITED)))
}

fn class(
    tree: &Tree,
    id: ClassId,
    direction: Direction,
    green: Allowance,
    most_queued: Bytes,
    share: Rate,
) -> ClassShape {
    let (terms, link) = (&tree[id].terms, tree.capacity[direction].shaped());
    let (reservation, limit) = (terms.reservation[direction], terms.limit[direction]);
    let tightest = tree.tightest_limit(id, direction);
    let fastest = tightest.unwrap_or(link).min(link);
    let quantum = tuner::quantum(share - reservation);
    let queue = Queue {
        size: fastest.during(QUEUE_TIME).max(MIN_QUEUE).min(most_queued),
        assured: allowance(framed(own_part(reservation)), BURST),
        quantum,
        tuning: Tuning { quantum, ceiling: None },
    };
    ClassShape {
        parent: tree[id].parent,
        is_copy: tree[id].is_copy,
        assured: allowance(framed(reservation), BURST),
        ceiling: ceiling(terms, direction, framed(limit.unwrap_or(link).min(link))),
        committed: allowance(reservation, BURST),
        peak: limit.map(|limit| ceiling(terms, direction, limit)),
        green,
        fetch_bytes: tightest.map(|limit| pressure::fetch_bytes(limit, 1.0)),
        fastest,
        queue: tree[id].children.is_empty().then_some(queue),
    }
}
