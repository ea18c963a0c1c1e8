//! Fits this broker's parts of the cluster's reservations into what its link carries.

use super::situation::Part;
use crate::model::*;

/// What a class would reserve: whatever the cluster does, for its traffic, and with room to grow.
type Tiers = [Rate; 3];

pub struct Promises {
    /// By [`ClassId`].
    pub terms: Vec<Terms>,
    /// The reservations that have traffic here, and no room. In order, with what each needs.
    pub shortfalls: Vec<(ClassId, Direction, Rate)>,
}

/// `parts` is by [`ClassId`], and has one for each class whose scope is the cluster.
pub fn fit(policy: &Policy, parts: &[Option<PerDirection<Part>>]) -> Promises {
    let mut terms: Vec<_> = policy.classes.iter().map(|class| class.terms).collect();
    for (terms, part) in terms.iter_mut().zip(parts) {
        Direction::BOTH
            .iter()
            .for_each(|&one| part.iter().for_each(|part| cap(terms, one, part[one])));
    }
    let tiers = PerDirection::from_fn(|direction| tiers(policy, &terms, parts, direction));
    let wanted = |direction: Direction, tier: usize| -> Rate {
        policy.top.iter().map(|id| tiers[direction][id.index()][tier]).sum()
    };

    // What is produced comes in once for each replica, and goes out once for each follower.
    let (followers, usable) = (policy.followers(), PerDirection::from_fn(|one| policy.usable(one)));
    let beside_copies = usable.fetch - policy.copies_of(wanted(Direction::Produce, 1));
    let for_fetches =
        wanted(Direction::Fetch, 1).min(beside_copies).max(wanted(Direction::Fetch, 0));
    let mut room = usable.produce.scaled(1, followers + 1);
    if followers > 0 {
        let limits = Direction::BOTH.map(|one| policy[ClassId::REPLICATION].terms.limit[one]);
        let for_copies = limits.into_iter().flatten().fold(usable.fetch - for_fetches, Rate::min);
        room = room.min(for_copies.scaled(1, followers));
    }
    let produce = share_out(policy, &tiers.produce, room);
    let copies = policy.copies_of(policy.top.iter().map(|id| produce[id.index()]).sum());
    let fetch = share_out(policy, &tiers.fetch, usable.fetch - copies);

    let (given, mut shortfalls) = (PerDirection { produce, fetch }, Vec::new());
    for id in policy.ids().filter(|id| !id.is_system()) {
        for direction in Direction::BOTH {
            let (terms, given) = (&mut terms[id.index()], given[direction][id.index()]);
            terms.reservation[direction] = given;
            terms.soft_limit[direction] = terms.soft_limit[direction].map(|soft| soft.max(given));
            let needed = parts[id.index()].map(|part| part[direction].needed);
            let needed = needed.map(|rate| rate.min(terms.limit[direction].unwrap_or(rate)));
            shortfalls.extend(
                needed.filter(|rate| given < rate.times(0.99)).map(|rate| (id, direction, rate)),
            );
        }
    }
    Promises { terms, shortfalls }
}

fn cap(terms: &mut Terms, direction: Direction, part: Part) {
    if let Some((whole, own)) = terms.limit[direction].zip(part.limit) {
        terms.burst[direction] =
            terms.burst[direction].map(|burst| own.during(whole.time_for(burst)));
    }
    let most = part.limit.unwrap_or(Rate::UNLIMITED);
    terms.limit[direction] = part.limit;
    terms.soft_limit[direction] = part.soft_limit.map(|soft| soft.min(most));
}

/// A parent wants at least what its children do, and no class more than its limit.
fn tiers(
    policy: &Policy,
    terms: &[Terms],
    parts: &[Option<PerDirection<Part>>],
    direction: Direction,
) -> Vec<Tiers> {
    let mut all = vec![Tiers::default(); terms.len()];
    for id in policy.ids().rev() {
        let terms = &terms[id.index()];
        let own = parts[id.index()].map_or([terms.reservation[direction]; 3], |part| {
            [Rate::ZERO, part[direction].needed, part[direction].reservation]
        });
        for (tier, own) in own.into_iter().enumerate() {
            let rate = own
                .max(all[id.index()][tier])
                .min(terms.limit[direction].unwrap_or(Rate::UNLIMITED));
            all[id.index()][tier] = rate;
            if let Some(parent) = policy[id].parent {
                all[parent.index()][tier] = all[parent.index()][tier] + rate;
            }
        }
    }
    all
}

/// Among siblings, each tier is met in full, or else in proportion, before the next.
fn share_out(policy: &Policy, tiers: &[Tiers], room: Rate) -> Vec<Rate> {
    let mut given: Vec<_> = tiers.iter().map(|tiers| tiers[0]).collect();
    for parent in [None].into_iter().chain(policy.ids().map(Some)) {
        let (siblings, room) =
            parent.map_or((&policy.top, room), |id| (&policy[id].children, given[id.index()]));
        for tier in 1..3 {
            let more = |id: &ClassId| tiers[id.index()][tier] - tiers[id.index()][tier - 1];
            let asked: Rate = siblings.iter().map(more).sum();
            let left = (room - siblings.iter().map(|id| given[id.index()]).sum()).min(asked);
            for id in siblings {
                given[id.index()] = given[id.index()] + more(id).scaled(left.0, asked.0.max(1));
            }
        }
    }
    given
}
