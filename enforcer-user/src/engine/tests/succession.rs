use std::time::Duration;

use super::classing::Bench;
use super::*;

fn reload(bench: &mut Bench, classes: &str) {
    let changes = bench.engine.reload(bench.now, policy(classes).into());
    bench.apply(changes);
}

#[test]
fn a_reload_moves_connections_and_keeps_the_keys_of_what_stays() {
    let mut bench = Bench::new(TENANTS);
    for (id, topic) in [(1, "etl"), (2, "a"), (3, "other")] {
        bench.open(id, "job");
        bench.records(id, Direction::Produce, topic, 1000);
    }
    let before = bench.engine.plan().keys;
    reload(&mut bench, "[{ name: new, match: { topic: a } }, { name: etl, match: { topic: x } }]");
    assert_eq!([1, 2, 3].map(|id| bench.copy(id)), ["default/job", "new", "default/job"]);
    let kept = bench.engine.plan().keys.into_iter().filter(|key| before.contains(key));
    assert_eq!(kept.count(), ClassId::SYSTEM.len() + 4, "etl, default and its two copies");
}

#[test]
fn a_large_table_is_matched_again_in_parts() {
    let mut bench = Bench::new("[]");
    (1..=12_000).for_each(|id| bench.open(id, "job"));
    reload(&mut bench, "[{ name: jobs, match: { client_id: job } }]");
    let moved = [(); 2].map(|()| {
        let moved = (1..=12_000).filter(|id| bench.class(*id) == "jobs").count();
        let changes = bench.engine.catch_up(bench.now);
        bench.apply(changes);
        moved
    });
    assert_eq!(moved, [10_000, 12_000]);
}

#[test]
fn an_inherited_connection_keeps_its_class_until_its_facts_could_be_known() {
    let mut bench = Bench::new(&format!("{TENANTS}\n  - {{ name: flink, match: {{ group: g }} }}"));
    let state = |port| ConnectionState {
        endpoints: Endpoints {
            peer: ([10, 1, 1, 1], port).into(),
            local: ([10, 0, 0, 1], 9092).into(),
        },
        identity: Identity::default(),
        bytes: PerDirection::default(),
        from_start: true,
        closed: false,
    };
    let inheritance = Inheritance {
        observations: (1..=4)
            .map(|id| Observation::Connection(ConnectionId(id), state(id as u16)))
            .collect(),
        classes: [(1, "etl"), (2, "etl"), (3, "gone"), (4, "flink")]
            .map(|(id, path)| {
                (ConnectionId(id), ClassKey { path: stable_hash(path), copy: ClassKey::NO_COPY })
            })
            .into(),
    };
    let changes = bench.engine.inherit(bench.now, inheritance);
    bench.apply(changes);
    assert_eq!([1, 2, 3].map(|id| bench.class(id)), ["etl", "etl", "default"]);

    bench.records(1, Direction::Produce, "etl", 1000);
    let changes = bench.engine.catch_up(bench.now + Duration::from_secs(7));
    bench.apply(changes);
    assert_eq!([1, 2, 4].map(|id| bench.class(id)), ["etl", "default", "flink"]);
}

#[test]
fn a_rush_of_names_gets_its_copies_over_time_and_keeps_them_through_a_reload() {
    let mut bench = Bench::new("[]");
    bench.engine.inherit(bench.now, Inheritance::default());
    let with_copies = |bench: &Bench| bench.engine.plan().keys.len() - ClassId::SYSTEM.len() - 2;
    let counts = [(); 4].map(|()| {
        (1..=200).for_each(|id| bench.open(id, &format!("app{id}x")));
        bench.now += Duration::from_secs(1);
        with_copies(&bench)
    });
    assert!(counts[0] < 100 && counts[3] == 200, "{counts:?}");
    reload(&mut bench, "[]");
    assert_eq!(with_copies(&bench), 200);
}
