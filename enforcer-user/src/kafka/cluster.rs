//! Asks the cluster for topic names and group members.

use std::collections::HashMap;

use anyhow::{Context, Error, Result};
use futures_util::future::join_all;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use uuid::Uuid;

use super::connection::Connection;
use super::members;
use super::properties::Settings;
use crate::model::{ClusterAccess, Member, Observation, TopicId, TopicSource};

pub struct Cluster {
    settings: Settings,
    /// By `host:port`, as the cluster last listed them.
    brokers: HashMap<String, Broker>,
}

#[derive(Default)]
struct Broker {
    connection: Option<Connection>,
    /// Its last answer, which stands while it cannot be reached.
    members: Vec<Member>,
}

impl Cluster {
    /// Reads the credentials, and connects to nothing yet.
    pub fn new(access: &ClusterAccess) -> Result<Self> {
        Ok(Self { settings: Settings::load(access)?, brokers: HashMap::new() })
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

        let mut before = std::mem::take(&mut self.brokers);
        for broker in &metadata.brokers {
            let (host, port) = (broker.host.as_str(), broker.port);
            let address = if host.contains(':') {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            };
            self.brokers.insert(address.clone(), before.remove(&address).unwrap_or_default());
        }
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

    /// Tries the open connections, then the bootstrap addresses, and then the other brokers.
    async fn ask_any(&mut self, request: MetadataRequest) -> Result<MetadataResponse> {
        for broker in self.brokers.values_mut() {
            if let Some(mut connection) = broker.connection.take()
                && let Ok(metadata) = connection.ask(request.clone()).await
            {
                broker.connection = Some(connection);
                return Ok(metadata);
            }
        }
        let mut first_error = None;
        for address in self.settings.bootstrap.iter().chain(self.brokers.keys()) {
            match async {
                Connection::open(&self.settings, address).await?.ask(request.clone()).await
            }
            .await
            {
                Ok(metadata) => return Ok(metadata),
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
