//! Hierarchical weighted max-min sharing: what each class should get, given what each wants.

use std::cmp::Reverse;

use super::tree::Tree;
use crate::model::{ClassId, Direction, Precedence, Rate, Terms};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub rate: Rate,
    /// What it would get if it alone wanted more.
    pub offer: Rate,
    /// The class whose limit would hold it to that, itself or one above. If none, the link would.
    pub bound: Option<ClassId>,
}

/// What sharing goes by, for one class.
#[derive(Clone, Copy, Default)]
pub struct Contract {
    pub reservation: Rate,
    pub weight: u32,
    pub priority: i32,
    pub limit: Option<Rate>,
    pub soft_limit: Option<Rate>,
    /// A bound for now, which holds even below the reservation.
    pub cap: Option<Rate>,
}

impl Contract {
    pub fn of(terms: &Terms, direction: Direction) -> Self {
        Self {
            reservation: terms.reservation[direction],
            weight: terms.weight,
            priority: terms.priority,
            limit: terms.limit[direction],
            soft_limit: terms.soft_limit[direction],
            cap: None,
        }
    }
}

/// The share of `supply` of every class, by [`ClassId`]. `demand` is asked of the leaves.
pub fn allocate(
    tree: &Tree,
    direction: Direction,
    supply: Rate,
    demand: impl Fn(ClassId) -> Rate,
) -> Vec<Share> {
    allocate_by(tree, supply, demand, |id| Contract::of(&tree[id].terms, direction))
}

/// The same, by other contracts than the tree's own.
pub fn allocate_by(
    tree: &Tree,
    supply: Rate,
    demand: impl Fn(ClassId) -> Rate,
    contract: impl Fn(ClassId) -> Contract,
) -> Vec<Share> {
    let depth = |id| tree.lineage(id).count();
    let soft = tree.ids().filter(|&id| contract(id).soft_limit.is_some());
    let mut soft_depths: Vec<_> = soft.map(depth).collect();
    soft_depths.sort_unstable();
    soft_depths.dedup();

    // Soft limits hold at first. Then they lift, the outermost first, for what nobody else wants.
    let mut shares = vec![Share::default(); tree.size()];
    for lifted in [0].into_iter().chain(soft_depths) {
        let claim = |id: ClassId| {
            let Contract { reservation, weight, priority, limit, soft_limit, cap } = contract(id);
            let limit = soft_limit.filter(|_| depth(id) > lifted).or(limit);
            Claim {
                want: if tree[id].children.is_empty() { demand(id) } else { Rate::ZERO },
                cap: limit.into_iter().chain(cap).min().unwrap_or(Rate::UNLIMITED),
                floor: reservation.max(shares[id.index()].rate),
                rank: (id.precedence(), Reverse(priority)),
                weight: u64::from(weight),
            }
        };
        let next = divide_tree(tree, supply, tree.ids().map(claim).collect());
        for (share, (rate, offer)) in shares.iter_mut().zip(next) {
            (share.rate, share.offer) = (rate, offer.max(share.offer));
        }
    }
    for id in tree.ids() {
        shares[id.index()].bound = match contract(id).limit {
            Some(limit) if shares[id.index()].offer >= limit => Some(id),
            _ => tree[id].parent.and_then(|parent| shares[parent.index()].bound),
        };
    }
    shares
}

/// What each class gets when all are busy, and the system classes use just their reservations.
pub fn all_busy(tree: &Tree, direction: Direction) -> Vec<Share> {
    let demand = |id: ClassId| {
        if id.is_system() { tree[id].terms.reservation[direction] } else { Rate::UNLIMITED }
    };
    allocate(tree, direction, tree.capacity[direction].shaped(), demand)
}

struct Claim {
    want: Rate,
    cap: Rate,
    /// What it gets before any sibling borrows.
    floor: Rate,
    /// The lowest borrows first.
    rank: (Precedence, Reverse<i32>),
    weight: u64,
}

impl Claim {
    fn assured(&self) -> Rate {
        self.want.min(self.floor)
    }

    fn extra(&self) -> Rate {
        self.want - self.floor
    }

    fn extra_by_weight(&self) -> f64 {
        self.extra().0 as f64 / self.weight as f64
    }
}

/// Each class's rate and offer.
fn divide_tree(tree: &Tree, supply: Rate, mut claims: Vec<Claim>) -> Vec<(Rate, Rate)> {
    for id in tree.ids().rev() {
        let claim = &mut claims[id.index()];
        claim.want = claim.want.min(claim.cap);
        let want = claim.want;
        if let Some(parent) = tree[id].parent {
            claims[parent.index()].want = claims[parent.index()].want + want;
        }
    }
    let mut shares = vec![(Rate::ZERO, Rate::ZERO); claims.len()];
    divide((supply, supply), &tree.top, &claims, &mut shares);
    for id in tree.ids().filter(|&id| !tree[id].children.is_empty()) {
        divide(shares[id.index()], &tree[id].children, &claims, &mut shares);
    }
    shares
}

/// Gives each sibling its floor, and then fills each rank up evenly by weight until all is gone.
fn divide(
    (rate, offer): (Rate, Rate),
    siblings: &[ClassId],
    claims: &[Claim],
    shares: &mut [(Rate, Rate)],
) {
    let mut modest_first: Vec<_> =
        siblings.iter().map(|id| (id.index(), &claims[id.index()])).collect();
    modest_first.sort_by(|(_, a), (_, b)| {
        a.rank.cmp(&b.rank).then(a.extra_by_weight().total_cmp(&b.extra_by_weight()))
    });
    let assured: Rate = modest_first.iter().map(|(_, claim)| claim.assured()).sum();
    let (mut spare, mut on_offer) = (rate - assured, offer - assured);
    for rank in modest_first.chunk_by(|(_, a), (_, b)| a.rank == b.rank) {
        let levels = Levels::new(rank.iter().map(|(_, claim)| *claim));
        let mut weights: u64 = rank.iter().map(|(_, claim)| claim.weight).sum();
        for &(index, claim) in rank {
            let extra = claim.extra().min(spare.scaled(claim.weight, weights));
            (spare, weights) = (spare - extra, weights - claim.weight);
            let unused_floor = claim.floor - claim.assured();
            let more = levels.if_hungry(claim, on_offer - unused_floor);
            let rate = claim.assured() + extra;
            shares[index] = (rate, (claim.floor + more).min(claim.cap).max(rate));
        }
        on_offer = on_offer - rank.iter().map(|(_, claim)| claim.extra()).sum();
    }
}

/// For each claim of a rank, the most modest first: the level at which it is content, the extras
/// of those before it, and the weights of the rest.
struct Levels(Vec<(f64, f64, f64)>);

impl Levels {
    fn new<'a>(claims: impl Iterator<Item = &'a Claim> + Clone) -> Self {
        let (mut extras, mut weights) = (0.0, claims.clone().map(|one| one.weight as f64).sum());
        let mut steps = Vec::new();
        for claim in claims {
            steps.push((claim.extra_by_weight(), extras, weights));
            extras += claim.extra().0 as f64;
            weights -= claim.weight as f64;
        }
        steps.push((f64::INFINITY, extras, 0.0));
        Self(steps)
    }

    /// What `claim` would get of `spare`, if it wanted all and the others stayed as they are.
    fn if_hungry(&self, claim: &Claim, spare: Rate) -> Rate {
        let (spare, own, weight) = (spare.0 as f64, claim.extra_by_weight(), claim.weight as f64);
        // Where `claim` counts among the content, it moves to the rest.
        let with_claim = |&(level, extras, weights): &(f64, f64, f64)| {
            if own < level { (extras - own * weight, weights + weight) } else { (extras, weights) }
        };
        let reached = self.0.partition_point(|step| {
            let (extras, weights) = with_claim(step);
            extras + weights * step.0 <= spare
        });
        let (extras, weights) = with_claim(&self.0[reached]);
        Rate(((spare - extras) * weight / weights) as u64)
    }
}
