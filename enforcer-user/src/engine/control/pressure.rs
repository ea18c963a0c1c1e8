//! Sets windows, fetches and credit, so that a class which is held back is slower and never failed.

use std::time::Duration;

use enforcer_ebpf::pressure::PATIENCE;

use super::outlook::Outlook;
use super::tuner::disparity;
use super::usage::Usage;
use super::window::{Sizing, room_at_onset};
use crate::engine::connections::census::Census;
use crate::engine::tree::Tree;
use crate::model::*;

/// How long one response should take. A shorter one wastes more on the part of a batch that ends it.
const FETCH_TIME: Duration = Duration::from_millis(1500);
/// How long it may take where many readers share a class. Below the patience, so it needs no credit.
const CROWDED_FETCH_TIME: Duration = Duration::from_millis(3000);
/// The least window, on an MTU of 1,500.
const TWO_SEGMENTS: Bytes = Bytes(2 * SEGMENT_PAYLOAD);
/// No sender repeats a packet much sooner.
const REPEATED_AFTER: Duration = Duration::from_millis(100);
/// How far off a pressure may be before it is written again.
const BUSY_TOLERANCE: f64 = 1.05;
const IDLE_TOLERANCE: f64 = 1.5;

/// What a Fetch may ask for, where so many `readers` share `rate`.
pub fn fetch_bytes(rate: Rate, readers: f64) -> Bytes {
    rate.during(FETCH_TIME.min(CROWDED_FETCH_TIME.div_f64(readers))).max(Bytes(1))
}

fn pressure(
    tree: &Tree,
    usage: &Usage,
    outlook: &Outlook,
    id: ClassId,
    connections: u32,
    shape: &ClassShape,
) -> Pressure {
    let (queue, capped) =
        (shape.queue.map_or(Bytes(0), |queue| queue.size), outlook.capped(tree, id));
    let mut standing = standing(tree, outlook, id);
    if standing.bars == Bars::NONE && !id.is_system() {
        standing.bars = lane_bars(tree, outlook, id, shape);
    }
    let (bound, debts) = (outlook.shares[id.index()].bound, || {
        tree.lineage(id).filter_map(|above| outlook.debts.of(above))
    });
    let is_in_debt = debts().next().is_some();
    if bound.is_none() && capped.is_none() && !outlook.is_link_full() && !is_in_debt {
        return standing;
    }
    let (offer, backlog) = (outlook.offer(id), usage.latest(id).backlog);
    let rate = debts().map(|debt| debt.allowed).fold(offer, Rate::min);
    let usual = Sizing { rate, reserved: outlook.reserved(tree, id, offer), room: 1.0 };
    let senders = usage.crowd(id);
    let room = outlook.onset().map_or(1.0, |part| room_at_onset(part, senders, connections));
    let window = Sizing { room: room.min(outlook.upstream.room()), ..usual }.window(queue, senders);
    let is_pressed =
        outlook.is_link_full() || outlook.was_hungry(id) || is_in_debt || capped.is_some();

    // In a slow class few connections send between two readings, but each has a window waiting.
    let waiting = backlog.0 as f64 / usual.window(queue, senders).burst.max(TWO_SEGMENTS).0 as f64;
    let crowd = senders.max(waiting.min(f64::from(connections)));
    let (is_hungry, wait) = (outlook.hungry[id.index()], rate.time_for(backlog + TWO_SEGMENTS));
    let oversize = offer.during(Duration::from_nanos(PATIENCE).div_f64(crowd)).max(TWO_SEGMENTS);
    let limited =
        tree.lineage(id).filter(|&above| tree[above].terms.limit[outlook.direction].is_some());
    Pressure {
        window: (is_pressed && !outlook.is_flooded()).then_some(window),
        queue_wait: ((is_hungry || backlog > Bytes(0)) && wait > REPEATED_AFTER).then_some(wait),
        throttle: bound.map(|bound| Throttle {
            limit: outlook.offer(bound),
            // Half, so that the client is back before the queue runs dry.
            wait: is_hungry.then(|| offer.time_for(backlog) / 2 + Duration::from_micros(1)),
            debt: debts().filter_map(|debt| debt.over_limit).max(),
        }),
        fetch_bytes: Some(fetch_bytes(rate, crowd)),
        credit: (!id.is_system() && standing.bars != Bars::RECORDS).then(|| Credit {
            oversize: (!is_in_debt).then_some(oversize),
            desk: limited.last().unwrap_or(id),
        }),
        ..standing
    }
}

/// What holds for a leaf whatever its traffic.
fn standing(tree: &Tree, Outlook { restraints, .. }: &Outlook, id: ClassId) -> Pressure {
    Pressure {
        bars: if restraints.is_stopped() && !id.is_system() { Bars::RECORDS } else { Bars::NONE },
        mutations_from: restraints.mutations.next_turn(tree, id),
        ..Pressure::default()
    }
}

/// What must hold for a new copy before it is first measured, or each new name would be a way in.
pub fn at_birth(tree: &Tree, outlook: &Outlook, id: ClassId) -> Option<Change> {
    let pressure = standing(tree, outlook, id);
    (pressure != Pressure::default()).then_some(Change::Press(outlook.direction, id, pressure))
}

/// The green lane has no ceiling, so it closes where it alone would carry more than a class may have.
fn lane_bars(tree: &Tree, outlook: &Outlook, id: ClassId, shape: &ClassShape) -> Bars {
    let capped = outlook.capped(tree, id);
    let is_restrained = capped
        .or(outlook.gives_way(tree, id).filter(|reason| *reason != Reason::Replication))
        .is_some();
    if capped == Some(Reason::RequestRate) {
        Bars::SHORTCUTS
    } else if is_restrained
        && outlook.was_hungry(id)
        && outlook.offer(id) < shape.green.rate.scaled(2, 1)
    {
        Bars::GREEN_RECORDS
    } else {
        Bars::NONE
    }
}

fn differs(a: &Pressure, b: &Pressure, tolerance: f64) -> bool {
    let numbers = |pressure: &Pressure| {
        let micros = |time: Duration| time.as_micros() as u64;
        [
            pressure.window.map(|window| window.rate.0),
            pressure.window.map(|window| window.burst.0),
            pressure.queue_wait.map(micros),
            pressure.throttle.and_then(|throttle| throttle.wait).map(micros),
            pressure.fetch_bytes.map(|bytes| bytes.0),
            pressure.credit.and_then(|credit| credit.oversize).map(|bytes| bytes.0),
        ]
    };
    let exact = |pressure: &Pressure| {
        (
            (pressure.credit.is_some(), pressure.bars, pressure.mutations_from),
            pressure.throttle.map(|throttle| (throttle.limit, throttle.debt)),
        )
    };
    let is_off = |pair| match pair {
        (Some(a), Some(b)) => disparity(a, b) > tolerance,
        (a, b) => a != b,
    };
    exact(a) != exact(b) || numbers(a).into_iter().zip(numbers(b)).any(is_off)
}

/// What the kernel is known to have, by [`ClassId`].
#[derive(Default)]
pub struct Pressures(Vec<Option<Pressure>>);

impl Pressures {
    /// Brings just the turns of mutations up to date.
    pub fn postpone(&mut self, tree: &Tree, outlook: &Outlook) -> Vec<Change> {
        let change = |id: ClassId| {
            let (pressure, turn) = (
                self.0.get_mut(id.index())?.as_mut()?,
                outlook.restraints.mutations.next_turn(tree, id),
            );
            (std::mem::replace(&mut pressure.mutations_from, turn) != turn)
                .then_some(Change::Press(outlook.direction, id, *pressure))
        };
        tree.leaves().filter_map(change).collect()
    }

    pub fn update(
        &mut self,
        tree: &Tree,
        usage: &Usage,
        outlook: &Outlook,
        census: &Census,
        shapes: &[ClassShape],
    ) -> Vec<Change> {
        self.0.resize(tree.size(), None);
        let change = |id: ClassId| {
            let wanted = pressure(tree, usage, outlook, id, census.of(id), &shapes[id.index()]);
            let tolerance = if outlook.was_hungry(id) { BUSY_TOLERANCE } else { IDLE_TOLERANCE };
            self.0[id.index()].is_none_or(|had| differs(&wanted, &had, tolerance)).then(|| {
                self.0[id.index()] = Some(wanted);
                Change::Press(outlook.direction, id, wanted)
            })
        };
        tree.leaves().filter_map(change).collect()
    }
}
