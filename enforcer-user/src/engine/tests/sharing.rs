use std::time::Duration;

use proptest::prelude::*;

use super::*;

const MB: u64 = 1_000_000;

#[test]
fn shares_follow_the_model() {
    const ALL: u64 = 1000;
    let policy = policy(TENANTS);
    for (demands, expected) in [
        ([ALL, 0, 0, 0], [30, 0, 0, 0]),
        ([0, ALL, 0, 0], [0, 99, 0, 0]),
        // pay's unused reservation goes to b first, and the other 59 split 1:4.
        ([ALL, 4, ALL, 0], [11, 4, 83, 0]),
        ([5, ALL, ALL, ALL], [5, 34, 48, 10]),
    ] {
        let leaves = ["etl", "pay/a", "pay/b", "default"].map(|path| id(&policy, path));
        let demand = |id| {
            leaves
                .iter()
                .position(|&leaf| leaf == id)
                .map_or(Rate::ZERO, |at| Rate(demands[at] * MB))
        };
        let shares = shares::allocate(&policy, Direction::Fetch, demand);
        assert_eq!(leaves.map(|id| shares[id.index()].rate.0 / MB), expected, "{demands:?}");
    }
}

/// Each busy class's turn after a second in which it sends the given MB/s, and has a queue.
fn turns_after(policy: Policy, busy: &[(&str, f64)]) -> Vec<(f64, Option<Rate>)> {
    let busy: Vec<_> = busy.iter().map(|(path, rate)| (id(&policy, path).index(), rate)).collect();
    let (mut turns, start) = (quanta::initial(&policy, Direction::Fetch), Instant::now());
    let mut engine = Engine::new(Arc::new(policy));
    for tick in 0..10 {
        let mut readings = vec![Reading::default(); turns.len()];
        for &(index, rate) in &busy {
            let sent = framed(Rate((rate * 1e5) as u64 * tick)).0;
            readings[index] =
                Reading { sent: Some(Bytes(sent)), backlog: Bytes(1), ..Reading::default() };
        }
        for change in
            engine.measure(start + Duration::from_millis(100 * tick), Direction::Fetch, readings)
        {
            let Change::Turn(_, id, turn) = change else { panic!("{change:?}") };
            turns[id.index()] = turn;
        }
    }
    let rounded = |turn: Turn| {
        ((turn.quantum.0 as f64 / quanta::MIN_QUANTUM * 10.0).round() / 10.0, turn.ceiling)
    };
    busy.iter().map(|(index, _)| rounded(turns[*index])).collect()
}

#[test]
fn turns_keep_a_parents_weight_however_many_of_its_children_are_busy() {
    let quanta =
        |busy| Vec::from_iter(turns_after(policy(TENANTS), busy).into_iter().map(|turn| turn.0));
    assert_eq!(quanta(&[("etl", 11.8), ("pay/b", 87.2)]), [1.0, 4.0]);
    assert_eq!(
        quanta(&[("etl", 11.8), ("pay/a", 29.3), ("pay/b", 38.6), ("pay/default", 19.3)]),
        [1.0, 1.0, 2.0, 1.0]
    );
    assert!(
        quanta(&[("etl", 14.0), ("pay/b", 85.0)])[1] > 5.0,
        "a class that falls behind gets longer turns"
    );
}

#[test]
fn a_class_too_light_for_quanta_gets_a_ceiling() {
    let policy = policy("[{ name: heavy, match: { topic: t }, weight: 989 }]");
    let turns = turns_after(policy, &[("heavy", 98.9), ("default", 0.1)]);
    assert_eq!(turns, [(28.8, None), (1.0, Some(framed(Rate(100_000))))]);
}

/// YAML for a level whose reservations fit in `budget` kB/s.
fn level(depth: u32, budget: u64) -> BoxedStrategy<String> {
    let class = (0..=budget / 3, 1..9u32, prop::option::of(1..60_000u64)).prop_flat_map(
        move |(reserved, weight, above)| {
            let limit =
                above.map_or(String::new(), |above| format!("limit: {} kB/s,", reserved + above));
            let own = format!(
                "match: {{ topic: t }}, reservation: {reserved} kB/s, weight: {weight}, {limit}"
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
        let (policy, direction) = (policy(&tree), Direction::Produce);
        let demand = |id: ClassId| Rate(demands[id.index() % 64]);
        let shares = shares::allocate(&policy, direction, demand);
        let got = |id: ClassId| shares[id.index()].rate;
        fn want(policy: &Policy, id: ClassId, demand: &dyn Fn(ClassId) -> Rate) -> Rate {
            let children = &policy[id].children;
            let sum = if children.is_empty() { demand(id) } else { children.iter().map(|&c| want(policy, c, demand)).sum() };
            sum.min(policy[id].limit.produce.unwrap_or(Rate::UNLIMITED))
        }
        let want = |id| want(&policy, id, &demand);

        for parent in policy.ids().map(Some).chain([None]) {
            let siblings: Vec<_> = policy.ids().filter(|&id| policy[id].parent == parent).collect();
            let whole = parent.map_or(policy.capacity[direction].shaped(), got);
            let (given, wanted): (Rate, Rate) = (siblings.iter().copied().map(got).sum(), siblings.iter().copied().map(want).sum());
            prop_assert!(given <= whole && whole.min(wanted) - given < Rate(10), "nothing is wasted or invented");
            let borrowed = |id: ClassId| (got(id) - policy[id].reservation[direction]).0 / u64::from(policy[id].weight);
            for &id in &siblings {
                prop_assert!(got(id) <= want(id));
                prop_assert!(got(id) >= want(id).min(policy[id].reservation[direction]));
                if got(id) + Rate(10) < want(id) {
                    prop_assert!(siblings.iter().all(|&other| borrowed(other) <= borrowed(id) + 10), "none has more than a hungry one");
                }
            }
        }
    }
}
