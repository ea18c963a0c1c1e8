use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::*;

/// From `topic` or `topic/partition`.
fn subject(text: &str) -> Subject {
    let (topic, partition) = text.split_once('/').unwrap_or((text, ""));
    Subject { topic: TopicRef::Name(topic.into()), partition: partition.parse().ok() }
}

/// An engine on virtual time, and the classes that it has told the kernel.
pub(super) struct Bench {
    pub(super) engine: Engine,
    pub(super) now: Instant,
    classes: HashMap<u64, ClassId>,
}

impl Bench {
    pub(super) fn new(classes: &str) -> Self {
        Self {
            engine: Engine::new(Arc::new(policy(classes))),
            now: Instant::now(),
            classes: HashMap::new(),
        }
    }

    fn see(&mut self, observation: Observation) {
        let changes = self.engine.observe(self.now, [observation]);
        self.apply(changes);
    }

    pub(super) fn apply(&mut self, changes: Vec<Change>) {
        for change in changes {
            if let Change::Assign(connection, class) = change {
                self.classes.insert(connection.0, class);
            }
        }
    }

    fn connection(&mut self, id: u64, peer: &str, client_id: &str, closed: bool) {
        let peer = SocketAddr::new(peer.parse().unwrap(), id as u16);
        let state = ConnectionState {
            endpoints: Endpoints { peer, local: "10.0.0.1:9092".parse().unwrap() },
            identity: Identity { client_id: Some(client_id.into()), ..Identity::default() },
            bytes: PerDirection::default(),
            from_start: true,
            closed,
        };
        self.see(Observation::Connection(ConnectionId(id), state));
    }

    pub(super) fn open(&mut self, id: u64, client_id: &str) {
        self.connection(id, "10.1.1.1", client_id, false);
    }

    fn report(&mut self, id: u64, user: &str, is_closed: bool, deeds: Vec<Deed>) -> Heard {
        let (peer, local) = (([10, 1, 1, 1], id as u16).into(), ([10, 0, 0, 1], 9092).into());
        let (session, endpoints) = (Session(id), Some(Endpoints { peer, local }));
        let identity =
            Identity { user: (!user.is_empty()).then(|| user.into()), ..Identity::default() };
        let report = Report { session, endpoints, is_closed, identity, deeds };
        let heard = self.engine.hear(self.now, report);
        let changes = self.engine.observe(self.now, []);
        self.apply(changes);
        heard
    }

    fn progress(&mut self, id: u64, direction: Direction, subject: Subject, progress: Progress) {
        self.see(Observation::Partition {
            connection: ConnectionId(id),
            direction,
            subject,
            progress,
        });
    }

    pub(super) fn records(&mut self, id: u64, direction: Direction, topic: &str, bytes: u64) {
        self.progress(
            id,
            direction,
            subject(topic),
            Progress { bytes: Bytes(bytes), ..Progress::default() },
        );
    }

    fn group(&mut self, id: u64, group: &str, topic: &str) {
        self.see(Observation::Group {
            connection: ConnectionId(id),
            group: group.into(),
            subject: Some(subject(topic)),
        });
    }

    pub(super) fn class(&self, id: u64) -> &str {
        let tree = &self.engine.connections.copies.tree;
        let class = |&leaf: &ClassId| tree.lineage(leaf).find(|&id| !tree[id].is_copy);
        self.classes
            .get(&id)
            .and_then(class)
            .map_or("default", |class| &self.engine.policy[class].path)
    }

    pub(super) fn copy(&self, id: u64) -> String {
        answers::status::path(
            &self.engine.policy,
            &self.engine.connections.copies,
            self.classes[&id],
        )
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
fn copies_follow_names_and_are_bounded_reused_and_let_go() {
    let mut bench = Bench::new(
        "[{ name: few, match: { client_id: 'id*' }, limit: 12 kB/s, each: client_id },
          { name: topics, match: { client_id: t }, each: topic }]",
    );
    for (id, client_id) in (1..).zip(["job-1", "job-2", "rdkafka", "a\nb", "t"]) {
        bench.open(id, client_id);
    }
    bench.records(5, Direction::Produce, "orders/0", 1000);
    assert_eq!(
        [1, 2, 3, 4, 5].map(|id| bench.copy(id)),
        ["default/job", "default/job", "default/10.1.1.1", "default/a\\nb", "topics/orders"]
    );

    (10..14).for_each(|id| bench.open(id, &format!("id{id}")));
    assert_eq!([12, 13].map(|id| bench.copy(id)), ["few/id12", "few/(others)"]);
    let size = bench.engine.connections.copies.tree.size();
    bench.now += Duration::from_secs(6);
    bench.open(13, "id13");
    assert_eq!([10, 13].map(|id| bench.copy(id)), ["few/(others)", "few/id13"]);

    bench.now += Duration::from_secs(60);
    let changes = bench.engine.expire(bench.now);
    bench.apply(changes);
    assert_eq!(bench.copy(1), "default/(others)");
    bench.open(1, "job-1");
    assert_eq!(
        (bench.copy(1), bench.engine.connections.copies.tree.size()),
        ("default/job".into(), size)
    );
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
    bench.progress(
        1,
        Direction::Fetch,
        Subject { topic: TopicRef::Id(id), partition: Some(0) },
        Progress::default(),
    );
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

#[test]
fn the_cluster_tells_groups_apart_by_their_partitions() {
    let mut bench =
        Bench::new("[{ name: g, match: { group: g } }, { name: h, match: { group: h } }]");
    for (id, partition) in [(1, "t/0"), (2, "t/1"), (3, "t/2")] {
        bench.open(id, "kgo");
        bench.records(id, Direction::Fetch, partition, 100);
    }
    assert!(bench.engine.questions(bench.now).new_consumers);
    let member = |group: &str, assigned: [&str; 2]| Member {
        group: group.into(),
        host: "10.1.1.1".parse().unwrap(),
        client_id: "kgo".into(),
        assigned: assigned.map(subject).into(),
    };
    bench.see(Observation::Members(vec![member("g", ["t/0", "t/2"]), member("h", ["t/1", "t/2"])]));
    assert_eq!([1, 2, 3].map(|id| bench.class(id)), ["g", "h", "default"]);
    let explained =
        bench.engine.explain_connection(bench.now, "10.1.1.1:3".parse().unwrap()).unwrap();
    assert!(
        explained.facts.iter().any(|fact| fact.source == "ambiguous between g, h: none counts"),
        "{explained:?}"
    );
}

#[test]
fn a_lagging_reader_stays_in_its_class_until_it_has_halved_the_lag() {
    let mut bench = Bench::new("[{ name: behind, match: { lag_above: 1000 records } }]");
    bench.open(1, "c");
    for (lag, class) in
        [(900, "default"), (1100, "behind"), (600, "behind"), (400, "default"), (900, "default")]
    {
        for partition in ["t/0", "t/1"] {
            let progress =
                Progress { bytes: Bytes(1), offset: Some(5000 - lag / 2), watermark: Some(5000) };
            bench.progress(1, Direction::Fetch, subject(partition), progress);
        }
        assert_eq!(
            (bench.class(1), bench.engine.topics(bench.now)[0].total.lag),
            (class, Some(lag))
        );
    }
}

#[test]
fn every_key_matches_its_fact() {
    let policy = policy(
        "
  - { name: backup, match: { destination: 10.9.0.0/16, not: { destination: 10.9.9.0/24 } } }
  - { name: hot, match: { topic: t, partition: [0-3, 9], direction: produce } }
  - { name: etl, match: [{ user: 'User:etl' }, { sni: '*.ETL.example' }] }
  - { name: guests, match: { not: [{ user: '*' }, { source: 10.0.0.0/8 }] } }",
    );
    for (facts, class) in [
        ("{ topic: t, partition: 9, direction: produce }", "hot"),
        ("{ topic: t, partition: 4, direction: produce, user: etl }", "etl"),
        ("{ topic: t, partition: 2, direction: fetch, user: other }", "default/other"),
        ("{ sni: a.etl.example }", "etl"),
        ("{ source: 192.0.2.1 }", "guests"),
        ("{ source: 10.0.0.1 }", "default/10.0.0.1"),
        ("{ destination: 10.9.1.1/32 }", "backup"),
        ("{ destination: 192.0.2.1/32 }", "system/host"),
    ] {
        assert_eq!(
            explain_facts(&policy, &serde_yaml::from_str(facts).unwrap()).unwrap().class,
            class,
            "{facts}"
        );
    }
    let policy = Arc::new(policy);
    let table: Vec<_> = Engine::new(policy.clone())
        .plan()
        .destinations
        .iter()
        .map(|(net, id)| format!("{net} {}", policy[*id].path))
        .collect();
    assert_eq!(table, ["10.9.0.0/16 backup", "10.9.9.0/24 system/host"]);
}

#[test]
fn another_users_group_is_not_a_connections_own() {
    let mut bench =
        Bench::new("[{ name: g, match: { group: g } }, { name: h, match: { group: h } }]");
    for (id, user) in [(1, "a"), (2, "b"), (3, "a"), (4, "b")] {
        bench.open(id, "rdkafka");
        bench.report(id, user, false, Vec::new());
    }
    bench.group(1, "g", "t/0");
    bench.group(2, "h", "t/0");
    (3..=4).for_each(|id| bench.records(id, Direction::Fetch, "t/0", 100));
    assert_eq!([3, 4].map(|id| bench.class(id)), ["g", "h"]);
}

#[test]
fn an_agent_names_the_user_anywhere_and_the_rest_only_on_tls() {
    let classes = "[{ name: both, match: { user: a, topic: t } }, { name: a, match: { user: a } }]";
    let deeds = || vec![Deed::Partition(Direction::Produce, subject("t/0"), Progress::default())];
    for (tls, expected) in [(false, "a"), (true, "both")] {
        let mut policy = policy(classes);
        policy.listeners[0].tls = tls;
        let mut bench = Bench { engine: Engine::new(policy.into()), ..Bench::new("[]") };
        assert_eq!(bench.report(1, "a", false, deeds()), Heard::Nothing);
        bench.open(1, "c");
        assert_eq!(bench.report(1, "b", true, deeds()), Heard::Nothing, "an earlier one's last");
        assert_eq!(bench.report(1, "a", false, deeds()) == Heard::Identity, !tls);
        bench.open(1, "c");
        assert_eq!(bench.class(1), expected);
    }
}

#[test]
fn on_tls_a_limited_producers_next_connection_starts_in_its_class() {
    let mut policy = policy("[{ name: t, match: { topic: t }, limit: 1 MB/s }]");
    policy.listeners[0].tls = true;
    let mut bench = Bench { engine: Engine::new(policy.into()), ..Bench::new("[]") };
    let produce =
        |topic| vec![Deed::Partition(Direction::Produce, subject(topic), Progress::default())];
    for (id, client_id, user, deeds) in [
        (1, "c", "a", produce("t/0")),
        (2, "c", "a", vec![]),
        (3, "c", "b", vec![]),
        (4, "d", "a", vec![]),
    ] {
        bench.open(id, client_id);
        bench.report(id, user, false, deeds);
    }
    assert_eq!([2, 3, 4].map(|id| bench.class(id)), ["t", "default", "default"]);
    bench.report(2, "a", false, produce("u/0"));
    assert_eq!(bench.class(2), "default");

    bench.report(1, "a", false, produce("t/0"));
    bench.connection(1, "10.1.1.1", "c", true);
    bench.open(5, "c");
    bench.report(5, "", false, Vec::new());
    assert_eq!(bench.class(5), "t", "after the last has closed, and before the user is known");
}

#[test]
fn a_group_is_dropped_once_it_turns_out_to_read_other_topics() {
    let mut bench = Bench::new("[{ name: g, match: { group: g } }]");
    (1..=2).for_each(|id| bench.open(id, "rdkafka"));
    bench.records(2, Direction::Fetch, "b/0", 100);
    bench.see(Observation::Group { connection: ConnectionId(1), group: "g".into(), subject: None });
    assert_eq!(bench.class(2), "g");
    bench.group(1, "g", "a/0");
    assert_eq!(bench.class(2), "default");
}

#[test]
fn partitions_that_a_group_no_longer_commits_stop_counting() {
    let mut bench =
        Bench::new("[{ name: g, match: { group: g } }, { name: h, match: { group: h } }]");
    (1..=3).for_each(|id| bench.open(id, "rdkafka"));
    bench.group(1, "g", "t/0");
    bench.now += Duration::from_secs(90);
    bench.group(1, "g", "t/1");
    bench.group(2, "h", "t/0");
    bench.records(3, Direction::Fetch, "t/0", 100);
    assert_eq!(bench.class(3), "default");
    let h = id(&bench.engine.policy, "h");
    assert_eq!(bench.engine.expire(bench.now), [Change::Assign(ConnectionId(3), h)]);
}

#[test]
fn a_first_heartbeat_counts_though_its_client_id_comes_after_it() {
    let mut bench = Bench::new("[{ name: g, match: { group: g } }]");
    let endpoints =
        Endpoints { peer: "10.1.1.1:1".parse().unwrap(), local: "10.0.0.1:9092".parse().unwrap() };
    let (identity, bytes) = Default::default();
    bench.see(Observation::Connection(
        ConnectionId(1),
        ConnectionState { endpoints, identity, bytes, from_start: false, closed: false },
    ));
    bench.group(1, "g", "t");
    bench.open(1, "c");
    assert_eq!(bench.class(1), "g");
}
