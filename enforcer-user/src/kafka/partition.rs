//! Writes and follows one partition of the usage topic, at its leader.

use anyhow::{Context, Result};
use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest, TopicName};
use kafka_protocol::records::*;
use uuid::Uuid;

use super::connection::{Connection, succeeded};

const LATEST: i64 = -1;
const CONSUMER: i32 = -1;
const MOST_FETCHED: i32 = 4 << 20;
const WAIT_MILLIS: i32 = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub(super) topic: (TopicName, Uuid),
    pub index: u32,
    /// As `host:port`, if it has one.
    pub leader: Option<String>,
}

/// A record's offset and value. A batch that cannot be read counts as one record without.
pub type Entry = (u64, Option<Bytes>);

impl Partition {
    /// The offset of the next record.
    pub async fn end(&self, leader: &mut Connection) -> Result<u64> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(self.index as i32)
            .with_timestamp(LATEST);
        let topic = ListOffsetsTopic::default()
            .with_name(self.topic.0.clone())
            .with_partitions(vec![partition]);
        let request =
            ListOffsetsRequest::default().with_replica_id(CONSUMER.into()).with_topics(vec![topic]);
        let mut answers =
            leader.ask(request).await?.topics.into_iter().flat_map(|one| one.partitions);
        let answer = answers.next().context("the broker says nothing")?;
        succeeded(answer.error_code)?;
        Ok(answer.offset.try_into()?)
    }

    /// Waits a moment for records from `offset` on.
    pub async fn read(&self, leader: &mut Connection, offset: u64) -> Result<Vec<Entry>> {
        let partition = FetchPartition::default()
            .with_partition(self.index as i32)
            .with_fetch_offset(offset as i64)
            .with_partition_max_bytes(MOST_FETCHED);
        let topic = FetchTopic::default()
            .with_topic(self.topic.0.clone())
            .with_topic_id(self.topic.1)
            .with_partitions(vec![partition]);
        let request = FetchRequest::default().with_max_wait_ms(WAIT_MILLIS).with_min_bytes(1);
        let response = leader.ask(request.with_topics(vec![topic])).await?;
        succeeded(response.error_code)?;
        let mut all = Vec::new();
        for answer in response.responses.into_iter().flat_map(|one| one.partitions) {
            succeeded(answer.error_code)?;
            all.extend(entries(answer.records.unwrap_or_default()).filter(|(at, _)| *at >= offset));
        }
        Ok(all)
    }

    /// With no timestamp, which a broker whose clock differs could refuse.
    pub async fn write(&self, leader: &mut Connection, value: Vec<u8>) -> Result<()> {
        let record = Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
            producer_id: NO_PRODUCER_ID,
            producer_epoch: NO_PRODUCER_EPOCH,
            timestamp_type: TimestampType::Creation,
            offset: 0,
            sequence: NO_SEQUENCE,
            timestamp: NO_TIMESTAMP,
            key: None,
            value: Some(value.into()),
            headers: Default::default(),
        };
        let (mut batch, options) =
            (BytesMut::new(), RecordEncodeOptions { version: 2, compression: Compression::None });
        RecordBatchEncoder::encode(&mut batch, [&record], &options)?;
        let partition = PartitionProduceData::default()
            .with_index(self.index as i32)
            .with_records(Some(batch.freeze()));
        let topic = TopicProduceData::default()
            .with_name(self.topic.0.clone())
            .with_topic_id(self.topic.1)
            .with_partition_data(vec![partition]);
        let request = ProduceRequest::default().with_acks(1).with_timeout_ms(WAIT_MILLIS);
        let response = leader.ask(request.with_topic_data(vec![topic])).await?;
        let mut answers = response.responses.iter().flat_map(|one| &one.partition_responses);
        answers.try_for_each(|answer| succeeded(answer.error_code))
    }
}

/// Stops at a batch that the fetch has cut short.
pub fn entries(mut records: Bytes) -> impl Iterator<Item = Entry> {
    let batches = std::iter::from_fn(move || {
        let mut header = records.clone();
        let (first, size) = (header.try_get_u64().ok()?, header.try_get_u32().ok()? as usize);
        // After the leader's epoch, the format, the checksum and the attributes.
        let last = first.checked_add(header.get(11..size)?.try_get_u32().ok()?.into())?;
        Some(match RecordBatchDecoder::decode(&mut records.split_to(12 + size)) {
            Ok(batch) if !batch.records.is_empty() => {
                batch.records.into_iter().map(|one| (one.offset as u64, one.value)).collect()
            }
            _ => vec![(last, None)],
        })
    });
    batches.flatten()
}
