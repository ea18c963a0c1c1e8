//! The file's shape, as it is written.

use std::path::PathBuf;

use serde::Deserialize;

use super::rate::{Amount, Part, WrittenRate};
use super::scalar::{Between, List, OrShort, Scalar, Text, written};
use crate::model::Direction;

pub type Port = Scalar<Between<1, 65_535>>;
pub type Weight = Scalar<Between<1, 1000>>;
pub type Priority = Scalar<Between<-100, 100>>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `interface`, `capacity` and `listeners`")]
pub struct File {
    pub interface: Text,
    pub capacity: Both<WrittenRate>,
    pub mode: Option<Text>,
    #[serde(default, deserialize_with = "written")]
    pub socket_group: Option<Text>,
    #[serde(default, deserialize_with = "written")]
    pub broker_user: Option<Text>,
    #[serde(default, deserialize_with = "written")]
    pub dscp: Option<Scalar<bool>>,
    pub listeners: List<OrShort<Listener, Port>>,
    #[serde(default)]
    pub log_dirs: List<Text>,
    #[serde(default, deserialize_with = "written")]
    pub kafka: Option<Kafka>,
    #[serde(default)]
    pub peers: List<Text>,
    #[serde(default, deserialize_with = "written")]
    pub replication_factor: Option<Scalar<Between<1, 100>>>,
    pub system: Option<System>,
    #[serde(default)]
    pub classes: List<Class>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ host: { reservation: 1 MB/s } }`")]
pub struct System {
    pub control: Option<SystemClass>,
    pub host: Option<SystemClass>,
    pub controller: Option<SystemClass>,
    pub replication: Option<SystemClass>,
}

#[derive(Debug, Deserialize)]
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

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `bootstrap`, `properties` or both")]
pub struct Kafka {
    #[serde(default)]
    pub bootstrap: List<Text>,
    pub properties: Option<PathBuf>,
    #[serde(default, deserialize_with = "written")]
    pub usage_topic: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub port: Port,
    pub role: Option<Text>,
    pub tls: Option<Scalar<bool>>,
}

impl From<Port> for Listener {
    fn from(port: Port) -> Self {
        Self { port, role: None, tls: None }
    }
}

#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a class, such as `{ name: etl, match: { topic: logs } }`"
)]
pub struct Class {
    pub name: Text,
    #[serde(rename = "match", default, deserialize_with = "written")]
    pub rules: Option<List<Rule>>,
    #[serde(default)]
    pub classes: List<Class>,
    #[serde(default, deserialize_with = "written")]
    pub reservation: Option<Both<Part>>,
    #[serde(default, deserialize_with = "written")]
    pub weight: Option<Weight>,
    #[serde(default, deserialize_with = "written")]
    pub priority: Option<Priority>,
    #[serde(default, deserialize_with = "written")]
    pub limit: Option<Both<Part>>,
    #[serde(default, deserialize_with = "written")]
    pub soft_limit: Option<Both<Part>>,
    #[serde(default, deserialize_with = "written")]
    pub burst: Option<Both<Amount>>,
    #[serde(default, deserialize_with = "written")]
    pub each: Option<OrShort<Each, List<Text>>>,
    pub scope: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Each {
    #[serde(default, deserialize_with = "written")]
    pub by: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub limit: Option<Both<Part>>,
}

impl From<List<Text>> for Each {
    fn from(by: List<Text>) -> Self {
        Self { by: Some(by), limit: None }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map, such as `{ topic: orders }`")]
pub struct Rule {
    #[serde(default, deserialize_with = "written")]
    pub topic: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub group: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub client_id: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub source: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub listener: Option<List<Port>>,
    #[serde(default, deserialize_with = "written")]
    pub user: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub sni: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub partition: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub direction: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub lag_above: Option<Text>,
    #[serde(default, deserialize_with = "written")]
    pub destination: Option<List<Text>>,
    #[serde(default, deserialize_with = "written")]
    pub not: Option<List<Rule>>,
}

/// One value for both directions, or one for each.
pub type Both<T> = OrShort<Pair<Scalar<T>>, Scalar<T>>;

#[derive(Debug, Deserialize)]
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
    pub fn get(&self, direction: Direction) -> Option<T> {
        let value = match direction {
            Direction::Produce => self.0.produce,
            Direction::Fetch => self.0.fetch,
        };
        value.map(|Scalar(value)| value)
    }
}
