//! The answer of `status`.

use std::time::{Duration, Instant};

use crate::engine::connections::Connections;
use crate::engine::connections::census::Census;
use crate::engine::control::Control;
use crate::engine::copies::Copies;
use crate::model::*;

/// Below this, a client at its defaults that is flat out times out: Java's producer cannot drain
/// its buffer, and a consumer cannot get one full batch.
const CLIENT_FLOOR: PerDirection<Rate> =
    PerDirection { produce: Rate(280_000), fetch: Rate(35_000) };
/// Half of the shortest deadline that a common client has for a request.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Such as `payments/orders`, or for a copy `default/NAME`.
pub fn path(policy: &Policy, copies: &Copies, id: ClassId) -> String {
    match copies.tree[id].parent.filter(|_| copies.tree[id].is_copy) {
        Some(class) => format!("{}/{}", policy[class].path, Each::label(copies.name(id))),
        None => policy[id].path.clone(),
    }
}

pub fn link(policy: &Policy) -> PerDirection<LinkSummary> {
    PerDirection::from_fn(|direction| LinkSummary {
        capacity: policy.capacity[direction].0,
        usable: policy.usable(direction),
    })
}

pub fn classes(
    policy: &Policy,
    copies: &Copies,
    census: &Census,
    controls: &PerDirection<Control>,
) -> Vec<ClassStatus> {
    let tree = &copies.tree;
    let blank = |id: ClassId| ClassStatus {
        path: path(policy, copies, id),
        parent: tree[id].parent.map(|parent| policy[parent].path.clone()),
        is_copy: tree[id].is_copy,
        weight: tree[id].terms.weight,
        scope: policy.classes.get(id.index()).map(|class| class.scope).unwrap_or_default(),
        connections: 0,
        frequencies: tree[id].terms.frequencies,
        directions: PerDirection::from_fn(|direction| {
            let Terms { reservation, limit, .. } = tree[id].terms;
            let mut traffic = Traffic {
                reservation: reservation[direction],
                limit: limit[direction],
                ..Traffic::default()
            };
            controls[direction].ledger.tell(id, &mut traffic);
            traffic
        }),
    };
    let mut all: Vec<_> = tree.ids().map(blank).collect();
    for leaf in tree.leaves() {
        tree.lineage(leaf).for_each(|id| all[id.index()].connections += census.open(leaf) as usize);
        for direction in Direction::BOTH {
            let Control { usage, outlook, .. } = &controls[direction];
            let (rate, backlog, requests) =
                (usage.rate(leaf), usage.latest(leaf).backlog, usage.requests(leaf));
            let offer = if leaf.index() < outlook.shares.len() {
                outlook.offer(leaf)
            } else {
                Rate::UNLIMITED
            };
            let debts = tree.lineage(leaf).filter_map(|id| outlook.debts.of(id)?.over_limit);
            let (delay, crowd) = (offer.time_for(backlog), usage.crowd(leaf));
            let is_near_timeout = all[leaf.index()].directions[direction].held_back.is_some()
                && (offer.times(1.0 / crowd) < CLIENT_FLOOR[direction]
                    && outlook.capped(tree, leaf) != Some(Reason::RequestRate)
                    || delay + debts.max().unwrap_or_default() > CLIENT_PATIENCE);
            let near_timeout =
                if is_near_timeout { census.open(leaf).min(crowd.round() as u32) } else { 0 };
            for id in tree.lineage(leaf) {
                let traffic = &mut all[id.index()].directions[direction];
                traffic.rate = traffic.rate + rate;
                traffic.backlog.0 += backlog.0;
                traffic.requests_per_second += requests;
                traffic.queue_delay_seconds = traffic.queue_delay_seconds.max(delay.as_secs_f64());
                traffic.near_timeout += near_timeout;
            }
        }
    }

    let mut shown = Vec::new();
    for id in policy.shown() {
        shown.push(all[id.index()].clone());
        let is_shown = |copy: &&ClassId| {
            let is_used = *copy == &tree.leaf_of(id) && all[copy.index()].connections > 0;
            tree[**copy].is_copy && (copies.name(**copy).is_some() || is_used)
        };
        let first = shown.len();
        shown.extend(
            tree[id].children.iter().filter(is_shown).map(|copy| all[copy.index()].clone()),
        );
        shown[first..].sort_by(|a, b| a.path.cmp(&b.path));
    }
    shown
}

pub fn tls(now: Instant, all: &Connections, agents: usize) -> Vec<TlsStatus> {
    let of_listener = |port| {
        let mut status = TlsStatus { port, ..TlsStatus::default() };
        for one in all.open().filter(|one| one.state.endpoints.local.port() == port) {
            let portion =
                if one.has_agent { &mut status.identified } else { &mut status.unidentified };
            portion.connections += 1;
            portion.rate = portion.rate + one.rates(now, all.copies.leisure);
        }
        // An agent that tells of none of this listener's traffic is another broker's.
        let is_unheard = status.identified.connections == 0
            && status.unidentified.rate != PerDirection::default();
        TlsStatus { has_agent: agents > 0 && !is_unheard, ..status }
    };
    all.policy.hidden_ports().map(of_listener).collect()
}
