//! Works out a policy's meters and HTB tree.

use std::time::Duration;

use super::quanta;
use crate::model::*;

/// How much of its rate a class may save up.
const BURST: Duration = Duration::from_millis(20);
/// What the link as a whole may save up. It covers late timers, and all of it can end up in the
/// switch's queue, ahead of reserved traffic.
const LINK_BURST: Duration = Duration::from_millis(5);
/// A full queue drops, and a drop costs a retransmission, so queues hold this long at the ceiling.
const QUEUE_TIME: Duration = Duration::from_millis(250);
/// Room for the default windows of a few Kafka connections, however slow the class.
const MIN_QUEUE: Bytes = Bytes(1 << 20);
/// For all queues of one direction together.
const QUEUE_BUDGET: Bytes = Bytes(512 << 20);
/// The part of the link that all classes without a reservation may use for small frames.
const TRICKLE_PER_MILLE: u64 = 5;
/// One part in this many of a reservation is open to small frames that skip the queue. What they
/// leave, the class's node lends to its borrowing leaf; lending all that way would skew its turns.
const GREEN_PART: u64 = 8;

fn allowance(rate: Rate, time: Duration) -> Allowance {
    Allowance { rate, burst: rate.during(time).max(Bytes(SEGMENT_PAYLOAD)) }
}

pub fn shape(policy: &Policy, direction: Direction) -> Shape {
    let link = policy.capacity[direction].shaped();
    let turns = quanta::initial(policy, direction);
    let mut leaves_below = vec![0; policy.classes.len()];
    for id in policy.leaves().flat_map(|leaf| policy.lineage(leaf)) {
        leaves_below[id.index()] += 1;
    }
    let leaves = policy.leaves().count() as u64;

    let lanes = |id: ClassId| {
        let limits =
            policy.lineage(id).filter_map(|above| Some((above, policy[above].limit[direction]?)));
        let ceiling = limits.clone().map(|(_, limit)| limit).fold(link, Rate::min);
        // The green leaf asks no ancestor, so trickles must fit inside every limit above them.
        let trickle = limits
            .map(|(above, limit)| {
                (limit - policy[above].reservation[direction])
                    .scaled(1, 4 * leaves_below[above.index()])
            })
            .fold(link.scaled(TRICKLE_PER_MILLE, 1000 * leaves), Rate::min);
        let reservation = policy[id].reservation[direction];
        let for_green = reservation.scaled(1, GREEN_PART);
        Lanes {
            green: allowance(framed(for_green.max(trickle)), BURST),
            assured: allowance(framed(reservation - for_green), BURST),
            queue: ceiling.during(QUEUE_TIME).max(MIN_QUEUE).min(Bytes(QUEUE_BUDGET.0 / leaves)),
            turn: turns[id.index()],
            urgent: id == ClassId::CONTROL,
        }
    };
    let class = |id: ClassId| {
        let (reservation, limit) = (policy[id].reservation[direction], policy[id].limit[direction]);
        ClassShape {
            parent: policy[id].parent,
            assured: allowance(framed(reservation), BURST),
            ceiling: allowance(framed(limit.map_or(link, |limit| limit.min(link))), BURST),
            committed: allowance(reservation, BURST),
            peak: limit.map(|limit| allowance(limit, BURST)),
            lanes: policy[id].children.is_empty().then(|| lanes(id)),
        }
    };
    Shape { link: allowance(framed(link), LINK_BURST), classes: policy.ids().map(class).collect() }
}
