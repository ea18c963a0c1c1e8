use std::collections::HashMap;
use std::time::Duration;

use proptest::prelude::*;

use super::*;

const MB: u64 = 1_000_000;

/// On a link that shapes to exactly 99 MB/s.
fn policy(classes: &str) -> Policy {
    let text =
        format!("interface: e\ncapacity: 106215470\nlisteners: [9092, 9093]\nclasses: {classes}");
    crate::config::parse(&text).unwrap().policy
}

fn id(policy: &Policy, path: &str) -> ClassId {
    policy.ids().find(|&id| policy[id].path == path).unwrap()
}

const TENANTS: &str = "
  - { name: etl, match: { topic: etl }, limit: 30 MB/s }
  - name: pay
    reservation: 40 MB/s
    weight: 4
    classes:
      - { name: a, match: { topic: a }, reservation: 10 MB/s }
      - { name: b, match: { topic: b }, weight: 2 }";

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
                Reading { sent: Bytes(sent), backlog: Bytes(1), ..Reading::default() };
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

/// An engine on virtual time, and the classes that it has told the kernel.
struct Bench {
    engine: Engine,
    now: Instant,
    classes: HashMap<u64, ClassId>,
}

impl Bench {
    fn new(classes: &str) -> Self {
        Self {
            engine: Engine::new(Arc::new(policy(classes))),
            now: Instant::now(),
            classes: HashMap::new(),
        }
    }

    fn see(&mut self, observation: Observation) {
        for change in self.engine.observe(self.now, [observation]) {
            if let Change::Assign(connection, class) = change {
                self.classes.insert(connection.0, class);
            }
        }
    }

    fn connection(&mut self, id: u64, peer: &str, client_id: &str, closed: bool) {
        let peer = std::net::SocketAddr::new(peer.parse().unwrap(), id as u16);
        let endpoints = Endpoints { peer, local: "10.0.0.1:9092".parse().unwrap() };
        self.see(Observation::Connection {
            id: ConnectionId(id),
            endpoints,
            client_id: Some(client_id.into()),
            closed,
        });
    }

    fn open(&mut self, id: u64, client_id: &str) {
        self.connection(id, "10.1.1.1", client_id, false);
    }

    fn records(&mut self, id: u64, direction: Direction, topic: &str, bytes: u64) {
        self.see(Observation::Topic {
            connection: ConnectionId(id),
            direction,
            topic: TopicRef::Name(topic.into()),
            bytes,
        });
    }

    fn group(&mut self, id: u64, group: &str, topic: &str) {
        let topic = Some(TopicRef::Name(topic.into()));
        self.see(Observation::Group { connection: ConnectionId(id), group: group.into(), topic });
    }

    fn class(&self, id: u64) -> &str {
        self.classes.get(&id).map_or("default", |&class| &self.engine.policy[class].path)
    }
}

#[test]
fn the_first_sibling_that_matches_wins_and_the_rest_goes_to_its_default() {
    let mut bench = Bench::new(
        r"
  - { name: both, match: { client_id: 'spark-*', source: [10.8.0.0/16, 'fd00::/8'] } }
  - { name: other-port, match: { listener: 9093 } }
  - { name: bare, classes: [{ name: star, match: { client_id: 'a\*' } }] }
  - { name: apps, match: { client_id: '*a*' }, classes: [{ name: x, match: { client_id: ax } }] }",
    );
    for (id, (peer, client_id, class)) in (1..).zip([
        ("10.8.1.1", "spark-1", "both"),
        ("fd00::1", "spark-/\n", "both"),
        ("10.9.1.1", "spark-1", "apps/default"),
        ("10.9.1.1", "a*", "bare/star"),
        ("10.9.1.1", "ax", "apps/x"),
        ("10.9.1.1", "z", "default"),
    ]) {
        bench.connection(id, peer, client_id, false);
        assert_eq!(bench.class(id), class, "{peer} {client_id}");
    }
}

#[test]
fn a_mixed_connection_follows_most_of_its_recent_bytes() {
    let mut bench = Bench::new(TENANTS);
    bench.open(1, "c");
    let mut send = |a, etl, seconds| {
        for _ in 0..seconds {
            bench.now += Duration::from_secs(1);
            bench.records(1, Direction::Produce, "a", a);
            bench.records(1, Direction::Produce, "etl", etl);
        }
        bench.class(1).to_owned()
    };
    assert_eq!(send(10, 1000, 60), "etl", "a tiny first topic decides nothing");
    assert_eq!(send(1000, 10, 4), "pay/a");
    assert_eq!(send(1000, 1050, 60), "pay/a", "an even mix stays put");
}

#[test]
fn a_topic_id_counts_from_when_its_name_is_known() {
    let (mut bench, id) = (Bench::new(TENANTS), TopicId([7; 16]));
    bench.open(1, "c");
    bench.see(Observation::Topic {
        connection: ConnectionId(1),
        direction: Direction::Fetch,
        topic: TopicRef::Id(id),
        bytes: 9,
    });
    assert_eq!((bench.class(1), bench.engine.unnamed_topics()), ("default", 1));
    for (name, source, class) in [
        ("a", TopicSource::Metadata, "pay/a"),
        ("etl", TopicSource::LogDir, "etl"),
        ("b", TopicSource::Metadata, "etl"),
    ] {
        bench.see(Observation::TopicName { id, name: name.into(), source });
        assert_eq!((bench.class(1), bench.engine.unnamed_topics()), (class, 0));
    }
}

#[test]
fn fetches_join_their_group_by_address_client_id_and_topic() {
    let mut bench =
        Bench::new("[{ name: g, match: { group: g } }, { name: h, match: { group: 'h*' } }]");
    (1..=6).for_each(|id| bench.open(id, "rdkafka"));
    bench.connection(7, "10.2.2.2", "rdkafka", false);
    bench.open(8, "consumer-h-12");
    bench.group(1, "g", "t");
    bench.group(2, "h", "u");
    for (id, direction, topic) in [
        (3, Direction::Fetch, "t"),
        (4, Direction::Fetch, "u"),
        (5, Direction::Produce, "t"),
        (7, Direction::Fetch, "t"),
    ] {
        bench.records(id, direction, topic, 100);
    }
    assert_eq!(
        [1, 2, 3, 4, 5, 7, 8].map(|id| bench.class(id)),
        ["g", "h", "g", "h", "default", "default", "h"]
    );

    bench.group(6, "h2", "u");
    assert_eq!(bench.class(4), "h", "either group leads to the same class");
    bench.group(6, "h", "t");
    assert_eq!(bench.class(3), "default", "two groups that cannot be told apart are not guessed");
    bench.connection(1, "10.1.1.1", "rdkafka", true);
    assert_eq!(bench.class(3), "h");
}

#[test]
fn closed_connections_are_forgotten_after_a_while() {
    let mut bench = Bench::new(TENANTS);
    bench.open(1, "c");
    bench.open(2, "c");
    bench.connection(1, "10.1.1.1", "c", true);
    assert_eq!(bench.engine.expire(bench.now + Duration::from_secs(1)), []);
    let changes = bench.engine.expire(bench.now + Duration::from_secs(10));
    assert!(
        matches!(changes[..], [Change::Unassign(ConnectionId(1)), Change::Forget(_)]),
        "{changes:?}"
    );
}
