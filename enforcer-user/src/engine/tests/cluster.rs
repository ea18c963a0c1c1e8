use std::time::Duration;

use super::*;

/// Broker 1 of three, on virtual time. Brokers 1 to 3 lead 6, 3 and 1 of the partitions of `t`.
struct Node {
    engine: Engine,
    now: Instant,
    offset: u64,
}

const CAPPED: &str = "[{ name: t, match: { topic: t }, scope: cluster, limit: 30 MB/s }]";

fn in_cluster(classes: &str) -> Arc<Policy> {
    policy(&format!("{classes}\nkafka: {{ bootstrap: k:1 }}")).into()
}

impl Node {
    fn new(classes: &str) -> Self {
        let (policy, now) = (in_cluster(classes), Instant::now());
        let mut engine = Engine::new(policy.clone());
        let leaders = |ids: &[i32]| ids.iter().copied().map(BrokerId).collect();
        let topics = vec![
            ("t".into(), leaders(&[1, 1, 1, 1, 1, 1, 2, 2, 2, 3])),
            ("u".into(), leaders(&[3; 90])),
        ];
        engine.hear_cluster(
            now,
            News::Leadership(super::super::cluster::Leaders::new(policy).count(topics)),
        );
        engine
            .hear_cluster(now, News::Brokers { own: Some(BrokerId(1)), live: leaders(&[1, 2, 3]) });
        Self { engine, now, offset: 0 }
    }

    /// That `t` produces so many MB/s on a broker, whose daemon has read up to `position`.
    fn post(&mut self, broker: i32, position: u64, (megabytes, want): (u64, Want)) {
        let produce = Demand { rate: Rate(megabytes * 1_000_000), want };
        let demands =
            vec![(PathHash(stable_hash("t")), PerDirection { produce, fetch: Demand::default() })];
        let (broker, interval) = (BrokerId(broker), Duration::from_millis(200));
        let bulletin = Bulletin { broker, position, interval, configuration: 0, demands };
        self.engine
            .hear_cluster(self.now, News::Posted { partition: 0, offset: self.offset, bulletin });
        self.offset += 1;
    }

    /// A second later, from brokers 1, 2 and so on.
    fn round(&mut self, demands: &[(u64, Want)]) -> &mut Self {
        self.now += Duration::from_secs(1);
        (1..).zip(demands).for_each(|(broker, demand)| self.post(broker, self.offset, *demand));
        self
    }

    /// A class's reservation and limit to produce, as HTB has them, in MB/s.
    fn rates(&mut self, path: &str) -> [f64; 2] {
        self.engine.resplit(self.now);
        let shape =
            self.engine.plan().shapes.produce.classes[id(&self.engine.policy, path).index()];
        [shape.assured, shape.ceiling].map(|one| (one.rate.0 as f64 / FRAMING / 1e5).round() / 10.0)
    }

    fn limit(&mut self) -> f64 {
        self.rates("t")[1]
    }
}

const IDLE: (u64, Want) = (0, Want::Content);
const HUNGRY: (u64, Want) = (10, Want::Limited);

#[test]
fn a_limit_follows_leadership_then_demand_and_falls_back_when_the_topic_is_silent() {
    let mut node = Node::new(CAPPED);
    assert_eq!(node.limit(), 18.0);
    assert_eq!(node.round(&[HUNGRY, IDLE, IDLE]).limit(), 30.0);
    assert_eq!(node.round(&[HUNGRY, (4, Want::Content), HUNGRY]).limit(), 13.0);
    assert_eq!(node.round(&[IDLE, HUNGRY, IDLE]).limit(), 10.0);
    node.engine.reload(node.now, in_cluster(&CAPPED.replace("30", "60")));
    assert_eq!(
        node.engine.snapshot(node.now, Health::default(), Vec::new()).classes[0]
            .directions
            .produce
            .limit,
        Some(Rate(20_000_000))
    );
    assert!(node.engine.cluster_faults(node.now).is_empty());
    assert_eq!(node.round(&[]).round(&[]).round(&[]).round(&[]).limit(), 36.0);
    assert!(node.engine.cluster_faults(node.now)[0].contains("by partition leadership"));
}

#[test]
fn a_silent_broker_keeps_its_part_until_it_leaves_the_cluster() {
    let mut node = Node::new(CAPPED);
    node.round(&[HUNGRY, IDLE, (12, Want::Limited)]);
    (0..4).for_each(|_| _ = node.round(&[HUNGRY, IDLE]));
    assert_eq!(node.limit(), 18.0);
    let status = node.engine.cluster_status(node.now).unwrap();
    assert_eq!(
        status.brokers.iter().map(|one| one.is_stale).collect::<Vec<_>>(),
        [false, false, true]
    );
    assert_eq!(status.classes[0].directions.produce.rate, Rate(10_000_000));
    let live = vec![BrokerId(1), BrokerId(2)];
    node.engine.hear_cluster(node.now, News::Brokers { own: Some(BrokerId(1)), live });
    assert_eq!(node.limit(), 30.0);
}

#[test]
fn late_replayed_and_foreign_records_are_counted_and_change_nothing() {
    let mut node = Node::new(CAPPED);
    (0..6).for_each(|_| _ = node.round(&[HUNGRY, IDLE]));
    node.round(&[HUNGRY, IDLE]);
    let (before, now) = (node.limit(), node.offset);
    for (broker, position) in [(3, 1), (2, now - 3), (3, now + 50), (9, now)] {
        node.post(broker, position, HUNGRY);
    }
    assert_eq!((node.limit(), node.engine.exchange.board.stale), (before, 4));
    node.post(3, node.offset, HUNGRY);
    assert_eq!(node.limit(), 15.0);
}

#[test]
fn a_broker_promises_what_its_link_carries_with_the_copies_and_reports_the_rest() {
    let mut node = Node::new(
        "
  - { name: t, scope: cluster, classes: [{ name: a, match: { topic: t }, reservation: { produce: 90 MB/s } }] }
  - { name: own, match: { topic: u }, reservation: { produce: 10 MB/s } }
replication_factor: 3",
    );
    let crowded = (5, Want::Crowded);
    node.round(&[crowded, IDLE, IDLE]);
    assert_eq!([node.rates("own")[0], node.rates("t")[0]], [10.0, 22.7]);
    assert!(node.rates("t/a")[0] <= 22.7);
    assert!(
        node.engine.cluster_faults(node.now)[0]
            .contains("`t` needs 90 MB/s of its produce reservation")
    );
}

#[test]
fn a_peer_is_known_by_its_address_and_a_client_beside_it_is_none() {
    let class = |extra: &str, peer: &str, local: &str, client_id: &str| {
        let mut engine = Engine::new(in_cluster(&format!("[]\n{extra}")));
        let endpoints = Endpoints { peer: peer.parse().unwrap(), local: local.parse().unwrap() };
        let identity = Identity { client_id: Some(client_id.into()), ..Identity::default() };
        let state = ConnectionState {
            endpoints,
            identity,
            bytes: Default::default(),
            from_start: true,
            closed: false,
        };
        let brokers = Observation::Brokers(
            [1, 2].map(|id| (BrokerId(id.into()), vec![[10, 0, 0, id].into()])).into(),
        );
        let now = Instant::now();
        engine.observe(now, [Observation::Connection(ConnectionId(1), state)]);
        engine.observe(now, [brokers]);
        engine.connection(now, ConnectionId(1)).unwrap().class == "system/replication"
    };
    let (listener, fetcher) = ("10.0.0.1:9092", "broker-2-fetcher-0");
    assert!(class("", "10.0.0.2:5000", listener, fetcher));
    assert!(class("", "10.0.0.2:9092", "10.0.0.1:5000", ""));
    assert!(class("peers: 10.9.0.0/16", "10.9.0.7:5000", listener, fetcher));
    assert!(!class("", "10.9.0.7:5000", listener, fetcher));
    for client_id in ["connect-1", "broker-gateway", CLIENT_ID] {
        assert!(!class("", "10.0.0.2:5000", listener, client_id));
    }
}
