//! Asks the cluster for topic names, group members and its brokers' addresses.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use futures_util::future::join_all;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::connection::Connection;
use super::members;
use super::properties::Settings;
use crate::model::{BrokerId, ClusterAccess, Member, Observation, TopicId, TopicSource};

pub struct Cluster {
    pub(super) settings: Arc<Settings>,
    /// The one that last answered a question that any broker can.
    any: Option<Connection>,
    /// By `host:port`, as the cluster last listed them.
    brokers: HashMap<String, Broker>,
}

#[derive(Default)]
struct Broker {
    id: Option<BrokerId>,
    connection: Option<Connection>,
    /// Its last answer, which stands while it cannot be reached.
    members: Vec<Member>,
}

impl Cluster {
    /// Reads the credentials, and connects to nothing yet.
    pub fn new(access: &ClusterAccess) -> Result<Self> {
        Ok(Self { settings: Settings::load(access)?.into(), any: None, brokers: HashMap::new() })
    }

    /// The same cluster, with connections of its own.
    pub fn again(&self) -> Self {
        Self { settings: self.settings.clone(), any: None, brokers: HashMap::new() }
    }

    /// Keeps what is known of those that are still there.
    pub(super) fn note_brokers(&mut self, brokers: &[MetadataResponseBroker]) {
        let mut before = std::mem::take(&mut self.brokers);
        for broker in brokers {
            let (id, known) = (Some(BrokerId(broker.node_id.0)), before.remove(&address(broker)));
            self.brokers.insert(address(broker), Broker { id, ..known.unwrap_or_default() });
        }
    }

    /// Where the brokers are that the cluster last listed.
    pub async fn locate(&self) -> Observation {
        let located = (self.brokers.iter())
            .map(async |(address, broker)| Some((broker.id?, resolve(address).await)));
        Observation::Brokers(join_all(located).await.into_iter().flatten().collect())
    }

    pub fn addresses(&self) -> BTreeSet<String> {
        self.brokers.keys().cloned().collect()
    }

    /// Names those of `ids` that exist, and brings the list of brokers up to date.
    pub async fn name_topics(&mut self, ids: &[TopicId]) -> Result<Vec<Observation>> {
        let topic = |id: &TopicId| {
            MetadataRequestTopic::default().with_name(None).with_topic_id(Uuid::from_bytes(id.0))
        };
        let request = MetadataRequest::default()
            .with_topics(Some(ids.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let metadata = self.ask_any(request).await?;
        self.note_brokers(&metadata.brokers);
        let named = metadata.topics.into_iter().filter_map(|topic| {
            let name = topic.name.filter(|name| !name.is_empty())?.as_str().into();
            Some(Observation::TopicName {
                id: TopicId(topic.topic_id.into_bytes()),
                name,
                source: TopicSource::Cluster,
            })
        });
        Ok(named.collect())
    }

    /// Tries the last broker that answered, then the bootstrap addresses, and then the other brokers.
    pub(super) async fn ask_any<R: Request + Clone>(&mut self, request: R) -> Result<R::Response> {
        if let Some(mut connection) = self.any.take()
            && let Ok(answer) = connection.ask(request.clone()).await
        {
            self.any = Some(connection);
            return Ok(answer);
        }
        let mut first_error = None;
        for address in self.settings.bootstrap.iter().chain(self.brokers.keys()) {
            let attempt = async {
                let mut connection = Connection::open(&self.settings, address).await?;
                anyhow::Ok((connection.ask(request.clone()).await?, connection))
            };
            match attempt.await {
                Ok((answer, connection)) => {
                    self.any = Some(connection);
                    return Ok(answer);
                }
                Err(error) => {
                    _ = first_error.get_or_insert(error.context(address.escape_debug().to_string()))
                }
            }
        }
        Err(first_error.context("no broker to ask")?)
    }

    /// Every group's members, and the first reason why some may be out of date.
    pub async fn members(&mut self) -> (Observation, Option<Error>) {
        let settings = &self.settings;
        let asked = self.brokers.iter_mut().map(|(address, broker)| async move {
            broker
                .refresh(settings, address)
                .await
                .with_context(|| address.escape_debug().to_string())
        });
        let error = join_all(asked).await.into_iter().find_map(Result::err);
        (
            Observation::Members(
                self.brokers.values().flat_map(|broker| broker.members.clone()).collect(),
            ),
            error,
        )
    }
}

/// As `host:port`.
pub(super) fn address(broker: &MetadataResponseBroker) -> String {
    let (host, port) = (broker.host.as_str(), broker.port);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Empty if the name is not known.
pub async fn resolve(address: &str) -> Vec<IpAddr> {
    let found = tokio::net::lookup_host(address).await.into_iter().flatten();
    found.map(|one| one.ip().to_canonical()).collect()
}

impl Broker {
    async fn refresh(&mut self, settings: &Settings, address: &str) -> Result<()> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(settings, address).await?,
        };
        self.members = members::of(&mut connection).await?;
        self.connection = Some(connection);
        Ok(())
    }
}
