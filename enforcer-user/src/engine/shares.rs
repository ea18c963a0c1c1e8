//! Hierarchical weighted max-min sharing: what each class should get, given what each wants.

use crate::model::{ClassId, Direction, Policy, Rate};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub rate: Rate,
    /// How strongly the class should draw on the link's spare, against the other classes: the
    /// fraction that it gets, or would get if it wanted more.
    pub pull: f64,
}

/// The share of every class, by [`ClassId`]. `demand` is asked of classes without children.
pub fn allocate(
    policy: &Policy,
    direction: Direction,
    demand: impl Fn(ClassId) -> Rate,
) -> Vec<Share> {
    let mut wants = vec![Rate::ZERO; policy.classes.len()];
    for id in policy.ids().rev() {
        let class = &policy[id];
        let want = match class.children.as_slice() {
            [] => demand(id),
            children => children.iter().map(|child| wants[child.index()]).sum(),
        };
        wants[id.index()] = want.min(class.limit[direction].unwrap_or(Rate::UNLIMITED));
    }

    let mut shares = vec![Share::default(); wants.len()];
    let divide = |whole: Share, siblings: &[ClassId], shares: &mut [Share]| {
        let claim = |&id: &ClassId| Claim {
            want: wants[id.index()],
            reservation: policy[id].reservation[direction],
            weight: u64::from(policy[id].weight),
        };
        let claims: Vec<_> = siblings.iter().map(claim).collect();
        for (id, share) in siblings.iter().zip(divide(whole, &claims)) {
            shares[id.index()] = share;
        }
    };
    let top: Vec<_> = policy.ids().filter(|&id| policy[id].parent.is_none()).collect();
    divide(Share { rate: policy.capacity[direction].shaped(), pull: 1.0 }, &top, &mut shares);
    for id in policy.ids() {
        divide(shares[id.index()], &policy[id].children, &mut shares);
    }
    shares
}

struct Claim {
    want: Rate,
    reservation: Rate,
    weight: u64,
}

impl Claim {
    fn assured(&self) -> Rate {
        self.want.min(self.reservation)
    }

    fn extra(&self) -> Rate {
        self.want - self.reservation
    }
}

/// Gives each claim its reservation, then fills all up evenly by weight until `whole` is gone.
fn divide(whole: Share, claims: &[Claim]) -> Vec<Share> {
    let mut spare = whole.rate - claims.iter().map(Claim::assured).sum();
    let mut weights: u64 = claims.iter().map(|claim| claim.weight).sum();
    let mut modest_first: Vec<_> = (0..claims.len()).collect();
    modest_first.sort_by_key(|&index| {
        (u128::from(claims[index].extra().0) << 20) / u128::from(claims[index].weight)
    });

    let mut extras = vec![Rate::ZERO; claims.len()];
    for index in modest_first {
        let claim = &claims[index];
        extras[index] = claim.extra().min(spare.scaled(claim.weight, weights));
        spare = spare - extras[index];
        weights -= claim.weight;
    }

    // A sibling that is content with half of what its weight allows competes with half its weight.
    let per_weight = |(extra, claim): (&Rate, &Claim)| extra.0 as f64 / claim.weight as f64;
    let level = extras.iter().zip(claims).map(per_weight).fold(0.0, f64::max);
    let competing = if level > 0.0 {
        extras.iter().copied().sum::<Rate>().0 as f64 / level
    } else {
        claims.iter().map(|claim| claim.weight as f64).sum()
    };
    let share = |(extra, claim): (&Rate, &Claim)| Share {
        rate: claim.assured() + *extra,
        pull: whole.pull * claim.weight as f64 / competing,
    };
    extras.iter().zip(claims).map(share).collect()
}
