//! The file's shape, as it is written. The comments on its keys are what editors show.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::rate::{Amount, Part, Speed, Time, WrittenFrequency, WrittenWatermark};
use super::scalar::{Between, List, OrShort, Scalar, Text, written};
use crate::model::Direction;

pub type Port = Scalar<Between<1, 65_535>>;
pub type Weight = Scalar<Between<1, 1000>>;
pub type Priority = Scalar<Between<-100, 100>>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `interface`, `capacity` and `listeners`")]
pub struct File {
    /// The Ethernet interface that clients reach the broker through.
    pub interface: Text,
    /// The link's sustained speed, such as `10 Gbit/s`. With `auto`, that of its driver.
    pub capacity: Both<Speed>,
    /// With `observe`, traffic is classed and counted, and nothing is held back.
    #[schemars(extend("enum" = ["enforce", "observe"]))]
    pub mode: Option<Text>,
    /// A group whose members may use the commands that change nothing.
    #[serde(default, deserialize_with = "written")]
    pub socket_group: Option<Text>,
    /// The user whose agent may report. By default, the one who listens on the broker's ports.
    #[serde(default, deserialize_with = "written")]
    pub broker_user: Option<Text>,
    /// Mark packets to clients AF11, AF12 or AF13, by their colour.
    #[serde(default, deserialize_with = "written")]
    pub dscp: Option<Scalar<bool>>,
    /// Where to serve Prometheus metrics, such as `127.0.0.1:9469`.
    #[serde(default, deserialize_with = "written")]
    pub metrics: Option<Text>,
    /// The broker's ports.
    pub listeners: List<OrShort<Listener, Port>>,
    /// The broker's `log.dirs`, where topic ids get their names.
    #[serde(default)]
    pub log_dirs: List<Text>,
    /// How to ask the cluster for topic ids, group members and brokers.
    #[serde(default, deserialize_with = "written")]
    pub kafka: Option<Kafka>,
    /// Addresses or networks of brokers that replicate through a client listener.
    #[serde(default)]
    pub peers: List<Text>,
    /// Leaves room to replicate what is reserved for producers.
    #[serde(default, deserialize_with = "written")]
    pub replication_factor: Option<Scalar<Between<1, 100>>>,
    /// Holds clients back when the broker is slow, or its disk is filling.
    #[serde(default, deserialize_with = "written")]
    pub protect: Option<Protect>,
    /// Changes to the built-in classes.
    pub system: Option<System>,
    /// The first that matches wins. With none, applications share the link evenly.
    #[serde(default)]
    pub classes: List<Class>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ host: { reservation: 1 MB/s } }`")]
pub struct System {
    /// Handshakes, acknowledgements, logins, metadata and group traffic.
    pub control: Option<SystemClass>,
    /// All that is not on a listener, such as SSH.
    pub host: Option<SystemClass>,
    /// The traffic of a `controller` listener.
    pub controller: Option<SystemClass>,
    /// The traffic between brokers.
    pub replication: Option<SystemClass>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ reservation: 1 MB/s }`")]
pub struct SystemClass {
    #[serde(default, deserialize_with = "written")]
    pub reservation: Option<Both<Part>>,
    #[serde(default, deserialize_with = "written")]
    pub weight: Option<Weight>,
    #[serde(default, deserialize_with = "written")]
    pub priority: Option<Priority>,
    #[serde(default, deserialize_with = "written")]
    pub limit: Option<Both<Part>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `bootstrap`, `properties` or both")]
pub struct Kafka {
    /// Brokers, each as `host:port`.
    #[serde(default)]
    pub bootstrap: List<Text>,
    /// A Kafka client's properties file, for TLS and SASL.
    pub properties: Option<PathBuf>,
    /// Where the daemons tell each other their demand.
    #[serde(default, deserialize_with = "written")]
    pub usage_topic: Option<Text>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub port: Port,
    /// Who uses it. By default, clients.
    #[schemars(extend("enum" = ["client", "replication", "controller"]))]
    pub role: Option<Text>,
    /// Whether it is encrypted.
    pub tls: Option<Scalar<bool>>,
}

impl From<Port> for Listener {
    fn from(port: Port) -> Self {
        Self { port, role: None, tls: None }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a class, such as `{ name: etl, match: { topic: logs } }`"
)]
pub struct Class {
    /// Up to 64 characters, without `/`. `default` takes what its siblings leave.
    pub name: Text,
    /// Which connections it takes. In a map all keys must hold, and a list means any.
    #[serde(rename = "match", default, deserialize_with = "written")]
    pub rules: Option<List<Rule>>,
    /// Its children.
    #[serde(default)]
    pub classes: List<Class>,
    /// What it can always have. By default, its children's sum.
    #[serde(default, deserialize_with = "written")]
    pub reservation: Option<Both<Part>>,
    /// Its share of the spare, against its siblings. By default, 1.
    #[serde(default, deserialize_with = "written")]
    pub weight: Option<Weight>,
    /// Among siblings, a higher one borrows all that it wants first.
    #[serde(default, deserialize_with = "written")]
    pub priority: Option<Priority>,
    /// The most it may have.
    #[serde(default, deserialize_with = "written")]
    pub limit: Option<Both<Part>>,
    /// A limit that holds only while another class wants the bandwidth.
    #[serde(default, deserialize_with = "written")]
    pub soft_limit: Option<Both<Part>>,
    /// How far it may run ahead of its limit after a rest.
    #[serde(default, deserialize_with = "written")]
    pub burst: Option<Both<Amount>>,
    /// Divides it evenly among names, such as `user`.
    #[serde(default, deserialize_with = "written")]
    pub each: Option<OrShort<Each, List<Text>>>,
    /// With `cluster`, its rates are for all brokers together.
    #[schemars(extend("enum" = ["broker", "cluster"]))]
    pub scope: Option<Text>,
    /// The most requests that it may make, such as `500/s`.
    #[serde(default, deserialize_with = "written")]
    pub request_rate: Option<Scalar<WrittenFrequency>>,
    /// The most connections that it may open, by source and listener.
    #[serde(default, deserialize_with = "written")]
    pub connection_rate: Option<Scalar<WrittenFrequency>>,
    /// The most partitions that it may create or delete, such as `5/s`.
    #[serde(default, deserialize_with = "written")]
    pub mutation_rate: Option<Scalar<WrittenFrequency>>,
    /// How long its borrowing takes to ramp up, such as `30s`.
    #[serde(default, deserialize_with = "written")]
    pub warm_up: Option<Scalar<Time>>,
    /// With `disconnect`, its connections are reset when a limit holds them back.
    #[schemars(extend("enum" = ["wait", "disconnect"]))]
    pub over_limit: Option<Text>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Each {
    /// Any of application, user, client_id, group, topic, partition, source, listener and sni.
    #[serde(default, deserialize_with = "written")]
    pub by: Option<List<Text>>,
    /// The most that each copy may have.
    #[serde(default, deserialize_with = "written")]
    pub limit: Option<Both<Part>>,
    /// The most requests that each copy may make, such as `500/s`.
    #[serde(default, deserialize_with = "written")]
    pub request_rate: Option<Scalar<WrittenFrequency>>,
    /// The most connections that each copy may open, by source and listener.
    #[serde(default, deserialize_with = "written")]
    pub connection_rate: Option<Scalar<WrittenFrequency>>,
    /// The most partitions that each copy may create or delete, such as `5/s`.
    #[serde(default, deserialize_with = "written")]
    pub mutation_rate: Option<Scalar<WrittenFrequency>>,
}

impl From<List<Text>> for Each {
    fn from(by: List<Text>) -> Self {
        Self { by: Some(by), ..Self::default() }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ topic: orders }`")]
pub struct Rule {
    /// Globs for a topic that the connection produces to or fetches from.
    #[serde(default, deserialize_with = "written")]
    pub topic: Option<List<Text>>,
    /// Globs for a consumer's group.
    #[serde(default, deserialize_with = "written")]
    pub group: Option<List<Text>>,
    /// Globs for the client id.
    #[serde(default, deserialize_with = "written")]
    pub client_id: Option<List<Text>>,
    /// The peer's address or network.
    #[serde(default, deserialize_with = "written")]
    pub source: Option<List<Text>>,
    /// The broker's port.
    #[serde(default, deserialize_with = "written")]
    pub listener: Option<List<Port>>,
    /// Globs for the user that the broker accepted.
    #[serde(default, deserialize_with = "written")]
    pub user: Option<List<Text>>,
    /// Globs for the host name that a TLS client asked for.
    #[serde(default, deserialize_with = "written")]
    pub sni: Option<List<Text>>,
    /// A partition's number, or a range such as `0-7`.
    #[serde(default, deserialize_with = "written")]
    pub partition: Option<List<Text>>,
    /// `produce` or `fetch`.
    #[serde(default, deserialize_with = "written")]
    pub direction: Option<List<Text>>,
    /// A consumer that is further behind, such as `100000 records`.
    #[serde(default, deserialize_with = "written")]
    pub lag_above: Option<Text>,
    /// The peer of traffic that is not on a listener.
    #[serde(default, deserialize_with = "written")]
    pub destination: Option<List<Text>>,
    /// Holds when none of these rules does.
    #[serde(default, deserialize_with = "written")]
    pub not: Option<List<Rule>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ latency: 20ms }`")]
pub struct Protect {
    /// Borrowing shrinks while the broker takes longer than this to answer producers.
    #[serde(default, deserialize_with = "written")]
    pub latency: Option<Scalar<Time>>,
    /// Producing tapers as a volume in `log_dirs` fills.
    #[serde(default, deserialize_with = "written")]
    pub disk_free: Option<DiskFree>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ slow: 15%, stop: 5% }`")]
pub struct DiskFree {
    /// The free space at which the taper starts.
    pub slow: Scalar<WrittenWatermark>,
    /// The free space at which producers are stopped.
    pub stop: Scalar<WrittenWatermark>,
}

/// One value for both directions, or one for each.
pub type Both<T> = OrShort<Pair<Scalar<T>>, Scalar<T>>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, bound = "T: Deserialize<'de>")]
pub struct Pair<T> {
    #[serde(alias = "in", default, deserialize_with = "written")]
    produce: Option<T>,
    #[serde(alias = "out", default, deserialize_with = "written")]
    fetch: Option<T>,
}

impl<T: Copy> From<T> for Pair<T> {
    fn from(value: T) -> Self {
        Self { produce: Some(value), fetch: Some(value) }
    }
}

impl<T: Copy> Both<T> {
    /// Like `old`, but with `value` for one direction, or for both.
    pub fn with(old: Option<&Self>, only: Option<Direction>, value: Option<T>) -> Self {
        let [produce, fetch] = Direction::BOTH.map(|one| {
            let is_kept = only.is_some_and(|only| only != one);
            if is_kept { old.and_then(|old| old.get(one)) } else { value }.map(Scalar)
        });
        Self::new(Pair { produce, fetch })
    }

    pub fn get(&self, direction: Direction) -> Option<T> {
        let value = match direction {
            Direction::Produce => self.0.produce,
            Direction::Fetch => self.0.fetch,
        };
        value.map(|Scalar(value)| value)
    }
}
