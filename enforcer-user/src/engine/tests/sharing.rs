use proptest::prelude::*;

use super::*;
use crate::engine::control::outlook::Outlook;

const MB: u64 = 1_000_000;

const ALL: u64 = 1000;

/// The shares of some leaves, given their demands, in MB/s.
fn shares_of<const N: usize>(classes: &str, paths: [&str; N], demands: [u64; N]) -> [u64; N] {
    let policy = policy(classes);
    let tree = Tree::new(&policy);
    let leaves = paths.map(|path| tree.leaf_of(id(&policy, path)));
    let demand = |id| {
        leaves.iter().position(|&leaf| leaf == id).map_or(Rate::ZERO, |at| Rate(demands[at] * MB))
    };
    let shares = shares::allocate(&tree, Direction::Fetch, Rate(99 * MB), demand);
    leaves.map(|id| shares[id.index()].rate.0 / MB)
}

#[test]
fn a_leaf_has_its_part_of_a_reservation_above_it() {
    let policy =
        policy("[{ name: pay, match: { user: pay }, reservation: 20 MB/s, each: client_id }]");
    let (tree, pay) = (Tree::new(&policy), id(&policy, "pay"));
    let reserved = |supply, rate| {
        let mut outlook = Outlook::new(Direction::Produce);
        outlook.shares = vec![shares::Share::default(); tree.size()];
        outlook.shares[pay.index()].offer = Rate(supply * MB);
        outlook.reserved(&tree, tree.leaf_of(pay), Rate(rate * MB)).0 / MB
    };
    assert_eq!([reserved(20, 10), reserved(80, 40), reserved(80, 80)], [10, 10, 20]);
}

#[test]
fn shares_follow_the_model() {
    for (demands, expected) in [
        ([ALL, 0, 0, 0], [30, 0, 0, 0]),
        ([0, ALL, 0, 0], [0, 99, 0, 0]),
        // pay's unused reservation goes to b first, and the other 59 split 1:4.
        ([ALL, 4, ALL, 0], [11, 4, 83, 0]),
        ([5, ALL, ALL, ALL], [5, 34, 48, 10]),
    ] {
        assert_eq!(shares_of(TENANTS, ["etl", "pay/a", "pay/b", "default"], demands), expected);
    }
}

#[test]
fn a_higher_priority_borrows_first_and_touches_no_reservation() {
    let classes = "[{ name: high, match: { topic: h }, priority: 1 },
                    { name: low, match: { topic: l }, priority: -1, reservation: 9 MB/s }]";
    let shares = |demands| shares_of(classes, ["high", "default", "low"], demands);
    assert_eq!(shares([ALL, ALL, ALL]), [90, 0, 9]);
    assert_eq!(shares([30, ALL, ALL]), [30, 60, 9]);
    assert_eq!(shares([30, 10, ALL]), [30, 10, 59]);
}

#[test]
fn a_soft_limit_holds_only_while_another_class_wants_the_bandwidth() {
    let classes = "[{ name: p, soft_limit: 20 MB/s, classes: [{ name: a, match: { topic: a }, soft_limit: 5 MB/s }] }]";
    let shares = |demands| shares_of(classes, ["p/a", "p/default", "default"], demands);
    assert_eq!(shares([ALL, 0, 0]), [99, 0, 0]);
    assert_eq!(shares([ALL, 0, 60]), [39, 0, 60]);
    assert_eq!(shares([ALL, ALL, ALL]), [5, 15, 79]);
    assert_eq!(shares([ALL, ALL, 0]), [5, 94, 0]);
}

/// YAML for a level whose reservations fit in `budget` kB/s.
fn level(depth: u32, budget: u64) -> BoxedStrategy<String> {
    let class = (0..=budget / 3, 1..9u32, 0..2, prop::option::of(1..60_000u64)).prop_flat_map(
        move |(reserved, weight, priority, above)| {
            let limit =
                above.map_or(String::new(), |above| format!("limit: {} kB/s,", reserved + above));
            let own = format!(
                "match: {{ topic: t }}, reservation: {reserved} kB/s, weight: {weight}, priority: {priority}, {limit}"
            );
            let children =
                if depth == 0 { Just("[]".to_owned()).boxed() } else { level(depth - 1, reserved) };
            children.prop_map(move |children| format!("{own} classes: {children}"))
        },
    );
    let named = |classes: Vec<String>| {
        let classes: Vec<_> = classes
            .iter()
            .enumerate()
            .map(|(n, rest)| format!("{{ name: c{n}, {rest} }}"))
            .collect();
        format!("[{}]", classes.join(", "))
    };
    prop::collection::vec(class, 0..4).prop_map(named).boxed()
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn any_allocation_is_weighted_max_min(
        tree in level(3, 98_000),
        demands in prop::collection::vec(prop_oneof![Just(0), 0..20 * MB, Just(u64::MAX)], 64),
    ) {
        let (tree, direction, link) = (Tree::new(&policy(&tree)), Direction::Produce, Rate(99 * MB));
        let demand = |id: ClassId| Rate(demands[id.index() % 64]);
        let shares = shares::allocate(&tree, direction, link, demand);
        let got = |id: ClassId| shares[id.index()].rate;
        fn want(tree: &Tree, id: ClassId, demand: &dyn Fn(ClassId) -> Rate) -> Rate {
            let children = &tree[id].children;
            let sum = if children.is_empty() { demand(id) } else { children.iter().map(|&c| want(tree, c, demand)).sum() };
            sum.min(tree[id].terms.limit.produce.unwrap_or(Rate::UNLIMITED))
        }
        let want = |id| want(&tree, id, &demand);

        for parent in tree.ids().map(Some).chain([None]) {
            let siblings = parent.map_or(&tree.top, |id| &tree[id].children);
            let whole = parent.map_or(link, got);
            let (given, wanted): (Rate, Rate) = (siblings.iter().copied().map(got).sum(), siblings.iter().copied().map(want).sum());
            prop_assert!(given <= whole && whole.min(wanted) - given < Rate(10), "nothing is wasted or invented");
            let borrowed = |id: ClassId| (got(id) - tree[id].terms.reservation[direction]).0 / u64::from(tree[id].terms.weight);
            let rank = |id: ClassId| (id.precedence(), -tree[id].terms.priority);
            for &id in siblings {
                prop_assert!(got(id) <= want(id));
                prop_assert!(got(id) >= want(id).min(tree[id].terms.reservation[direction]));
                if got(id) + Rate(10) < want(id) {
                    let most = |other| if rank(other) == rank(id) { borrowed(id) + 10 } else { 10 };
                    let is_fair = |&other: &ClassId| rank(other) < rank(id) || borrowed(other) <= most(other);
                    prop_assert!(siblings.iter().all(is_fair), "none has more than a hungry one");
                }
            }
        }
        for leaf in tree.leaves() {
            let hungry = shares::allocate(&tree, direction, link, |id| if id == leaf { Rate::UNLIMITED } else { demand(id) });
            let (offer, rate) = (shares[leaf.index()].offer, hungry[leaf.index()].rate);
            prop_assert!(offer.0.abs_diff(rate.0) < 100, "{leaf:?} is offered {offer}, and would get {rate}");
        }
    }
}
