//! Which brokers the cluster has, who leads what, and where the usage topic is.

use anyhow::{Context, Result, bail};
use kafka_protocol::ResponseError::{TopicAlreadyExists, UnknownTopicOrPartition};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest, TopicName};

use super::cluster::{Cluster, address};
use super::connection::{Connection, succeeded};
use super::partition::Partition;
use crate::model::{BrokerId, TopicLeaders};

/// Every daemon reads every partition, so that no leader sends more than this many daemons' worth.
const BROKERS_A_PARTITION: usize = 16;
/// Only the last seconds matter, and any leader is better than none.
const SETTINGS: [(&str, &str); 8] = [
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("message.timestamp.type", "LogAppendTime"),
    ("min.insync.replicas", "1"),
    ("retention.ms", "600000"),
    ("segment.bytes", "16777216"),
    ("segment.ms", "600000"),
    ("unclean.leader.election.enable", "true"),
];

pub struct Layout {
    /// With its `host:port`.
    pub brokers: Vec<(BrokerId, String)>,
    /// The usage topic's, in order.
    pub partitions: Result<Vec<Partition>>,
}

impl Cluster {
    /// Creates the usage topic if there is none, once there are brokers for `least` replicas.
    pub async fn layout(&mut self, topic: &str, least: u32) -> Result<Layout> {
        let name = TopicName(topic.to_owned().into());
        let asked = MetadataRequestTopic::default().with_name(Some(name.clone()));
        let request = MetadataRequest::default().with_allow_auto_topic_creation(false);
        let mut metadata = self.ask_any(request.with_topics(Some(vec![asked]))).await?;
        self.note_brokers(&metadata.brokers);
        let found = metadata.topics.pop().context("the broker says nothing of the topic")?;
        let partitions = if found.error_code == UnknownTopicOrPartition.code() {
            let created = self.create(name, metadata.brokers.len().max(least as usize)).await;
            created.context("cannot create it").map(|()| Vec::new())
        } else {
            partitions(name, found, &metadata.brokers)
        };
        let brokers = metadata.brokers.iter().map(|one| (BrokerId(one.node_id.0), address(one)));
        Ok(Layout { brokers: brokers.collect(), partitions })
    }

    async fn create(&mut self, name: TopicName, brokers: usize) -> Result<()> {
        let setting = |(key, value): (&'static str, &'static str)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        let topic = CreatableTopic::default()
            .with_name(name)
            .with_num_partitions(brokers.div_ceil(BROKERS_A_PARTITION) as i32)
            .with_replication_factor(brokers.min(3) as i16)
            .with_configs(SETTINGS.map(setting).into());
        let request = CreateTopicsRequest::default().with_timeout_ms(5000).with_topics(vec![topic]);
        let answers = self.ask_any(request).await?.topics.into_iter();
        let mut failures = answers.filter(|one| one.error_code != TopicAlreadyExists.code());
        failures.try_for_each(|one| succeeded(one.error_code))
    }

    /// Of every topic that this user may describe.
    pub async fn leaders(&mut self) -> Result<Vec<TopicLeaders>> {
        let metadata = self.ask_any(MetadataRequest::default().with_topics(None)).await?;
        let topic = |topic: MetadataResponseTopic| {
            let leaders = topic.partitions.iter().map(|one| BrokerId(one.leader_id.0));
            Some((topic.name.as_ref()?.as_str().into(), leaders.filter(|id| id.0 >= 0).collect()))
        };
        Ok(metadata.topics.into_iter().filter_map(topic).collect())
    }

    pub async fn reach(&self, partition: &Partition) -> Result<Connection> {
        let Some(leader) = &partition.leader else {
            bail!("partition {} has no leader", partition.index)
        };
        Connection::open(&self.settings, leader)
            .await
            .with_context(|| leader.escape_debug().to_string())
    }
}

fn partitions(
    name: TopicName,
    topic: MetadataResponseTopic,
    brokers: &[MetadataResponseBroker],
) -> Result<Vec<Partition>> {
    succeeded(topic.error_code)?;
    let mut all: Vec<_> = (topic.partitions.iter())
        .map(|one| Partition {
            topic: (name.clone(), topic.topic_id),
            index: one.partition_index as u32,
            leader: brokers.iter().find(|broker| broker.node_id == one.leader_id).map(address),
        })
        .collect();
    all.sort_by_key(|one| one.index);
    Ok(all)
}
