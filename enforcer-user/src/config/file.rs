//! The file's shape, as it is written.

use std::path::PathBuf;

use serde::Deserialize;

use super::rate::WrittenRate;
use super::scalar::{Between, List, OrShort, Scalar, Text, written};
use crate::model::{Direction, Rate};

pub type Port = Scalar<Between<1, 65_535>>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `interface`, `capacity` and `listeners`")]
pub struct File {
    pub interface: Text,
    pub capacity: Rates,
    pub mode: Option<Text>,
    pub listeners: List<OrShort<Listener, Port>>,
    #[serde(default)]
    pub log_dirs: List<Text>,
    #[serde(default, deserialize_with = "written")]
    pub kafka: Option<Kafka>,
    #[serde(default)]
    pub classes: List<Class>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with `bootstrap`, `properties` or both")]
pub struct Kafka {
    #[serde(default)]
    pub bootstrap: List<Text>,
    pub properties: Option<PathBuf>,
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
    pub reservation: Option<Rates>,
    #[serde(default, deserialize_with = "written")]
    pub weight: Option<Scalar<Between<1, 1000>>>,
    #[serde(default, deserialize_with = "written")]
    pub limit: Option<Rates>,
    pub scope: Option<Text>,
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

pub type Rates = OrShort<RatePair, Scalar<WrittenRate>>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RatePair {
    #[serde(alias = "in", default, deserialize_with = "written")]
    produce: Option<Scalar<WrittenRate>>,
    #[serde(alias = "out", default, deserialize_with = "written")]
    fetch: Option<Scalar<WrittenRate>>,
}

impl From<Scalar<WrittenRate>> for RatePair {
    fn from(rate: Scalar<WrittenRate>) -> Self {
        Self { produce: Some(rate), fetch: Some(rate) }
    }
}

impl Rates {
    pub fn get(&self, direction: Direction) -> Option<Rate> {
        let rate = match direction {
            Direction::Produce => self.0.produce,
            Direction::Fetch => self.0.fetch,
        };
        rate.map(|Scalar(WrittenRate(rate))| rate)
    }
}
