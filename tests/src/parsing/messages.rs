//! Conversations written by an independent encoder, each with what should be learnt from it.

use std::collections::BTreeMap;

use crate::wire::{self, text};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Message, Request};
use uuid::Uuid;

pub const CLIENT: &str = "some-client-7";
const GROUP: &str = "the-group";

/// Lines such as `produce orders 0`, each with its bytes of records.
pub type Learnt = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default)]
pub struct Exchange {
    pub request: Vec<u8>,
    pub response: Vec<u8>,
    pub learnt: Learnt,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// Each partition's bytes of records.
    pub partitions: Vec<usize>,
}

impl Topic {
    pub fn new(name: &str, partitions: &[usize]) -> Self {
        Self { name: name.into(), partitions: partitions.into() }
    }

    pub fn id(&self) -> Uuid {
        Uuid::from_u128(
            self.name.bytes().fold(1, |id: u128, byte| {
                id.wrapping_mul(0x0100_0193_0100_0193) ^ u128::from(byte)
            }),
        )
    }

    /// The name, or the id if `by_id`. The other is left at its default.
    fn parts(&self, by_id: bool) -> (TopicName, Uuid) {
        if by_id {
            (TopicName::default(), self.id())
        } else {
            (TopicName(text(&self.name)), Uuid::nil())
        }
    }

    fn label(&self, by_id: bool) -> String {
        if by_id { self.id().to_string() } else { self.name.clone() }
    }

    fn each<T>(&self, make: impl Fn(i32, Option<Bytes>) -> T) -> Vec<T> {
        (0..)
            .zip(&self.partitions)
            .map(|(index, &len)| make(index, Some(vec![0xa5; len].into())))
            .collect()
    }

    fn indexes(&self) -> Vec<i32> {
        self.each(|index, _| index)
    }
}

fn group() -> GroupId {
    GroupId(text(GROUP))
}

/// Tags that no version defines, which a parser must step over.
fn tags(flexible: bool) -> BTreeMap<i32, Bytes> {
    [(70, Bytes::from_static(b"abc")), (300, vec![0; 130].into())]
        .into_iter()
        .filter(|_| flexible)
        .collect()
}

pub fn exchange<R: Request>(
    version: i16,
    correlation: i32,
    request: R,
    response: R::Response,
) -> Exchange {
    Exchange {
        request: wire::request(version, correlation, CLIENT, &request).unwrap(),
        response: wire::response(version, correlation, &response).unwrap(),
        learnt: [(format!("client {CLIENT}"), 0)].into(),
    }
}

impl Exchange {
    fn with_records(mut self, verb: &str, topics: &[Topic], by_id: bool) -> Self {
        for topic in topics {
            let partitions = topic.partitions.iter().enumerate();
            self.learnt.extend(partitions.map(|(index, len)| {
                (format!("{verb} {} {index}", topic.label(by_id)), *len as u64)
            }));
        }
        self
    }

    fn with_group(mut self, topics: &[Topic], by_id: bool) -> Self {
        self.learnt.insert(format!("group {GROUP}"), 0);
        self.learnt.extend(
            topics.iter().map(|topic| (format!("group {GROUP} {}", topic.label(by_id)), 0)),
        );
        self
    }

    fn with_group_partitions(mut self, topics: &[Topic], by_id: bool) -> Self {
        for topic in topics {
            self.learnt.extend(
                topic.each(|index, _| (format!("group {GROUP} {} {index}", topic.label(by_id)), 0)),
            );
        }
        self.with_group(topics, by_id)
    }

    pub fn with(mut self, line: &str) -> Self {
        self.learnt.insert(line.into(), 0);
        self
    }
}

pub fn produce(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use produce_request::*;
    let topic = |topic: &Topic| {
        let (name, id) = topic.parts(version >= 13);
        let partition = |index, records| {
            PartitionProduceData::default()
                .with_index(index)
                .with_records(records)
                .with_unknown_tagged_fields(tags(version >= 9 && index == 0))
        };
        TopicProduceData::default()
            .with_name(name)
            .with_topic_id(id)
            .with_partition_data(topic.each(partition))
    };
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_transactional_id((version % 2 == 0).then(|| TransactionalId(text("txn"))))
        .with_topic_data(topics.iter().map(topic).collect());
    exchange(version, correlation, request, ProduceResponse::default()).with_records(
        "produce",
        topics,
        version >= 13,
    )
}

pub fn fetch(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use {fetch_request::*, fetch_response::*};
    let asked = |topic: &Topic| {
        let (name, id) = topic.parts(version >= 13);
        let partitions = topic.each(|index, _| {
            FetchPartition::default().with_partition(index).with_fetch_offset(1000)
        });
        FetchTopic::default().with_topic(name).with_topic_id(id).with_partitions(partitions)
    };
    let answered = |topic: &Topic| {
        let (name, id) = topic.parts(version >= 13);
        let partition = |index, records| {
            PartitionData::default()
                .with_partition_index(index)
                .with_high_watermark(1500)
                .with_aborted_transactions(
                    (index == 0).then(|| vec![AbortedTransaction::default(); 2]),
                )
                .with_records(records)
        };
        FetchableTopicResponse::default()
            .with_topic(name)
            .with_topic_id(id)
            .with_partitions(topic.each(partition))
    };
    let request = FetchRequest::default().with_topics(topics.iter().map(asked).collect());
    let response = FetchResponse::default().with_responses(topics.iter().map(answered).collect());
    exchange(version, correlation, request, response)
        .with_records("fetch", topics, version >= 13)
        .with("offset 1000")
        .with("watermark 1500")
}

fn share_fetch(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use {share_fetch_request::*, share_fetch_response::*};
    let asked = |topic: &Topic| {
        let batches = vec![AcknowledgementBatch::default().with_acknowledge_types(vec![1, 1, 2])];
        let partition = |index, _| {
            FetchPartition::default()
                .with_partition_index(index)
                .with_acknowledgement_batches(batches.clone())
        };
        FetchTopic::default().with_topic_id(topic.id()).with_partitions(topic.each(partition))
    };
    let answered = |topic: &Topic| {
        let partition = |index, records| {
            PartitionData::default()
                .with_partition_index(index)
                .with_error_message(Some(text("none")))
                .with_records(records)
                .with_acquired_records(vec![AcquiredRecords::default()])
        };
        ShareFetchableTopicResponse::default()
            .with_topic_id(topic.id())
            .with_partitions(topic.each(partition))
    };
    let request = ShareFetchRequest::default()
        .with_group_id(Some(group()))
        .with_topics(topics.iter().map(asked).collect());
    let response =
        ShareFetchResponse::default().with_responses(topics.iter().map(answered).collect());
    exchange(version, correlation, request, response)
        .with_records("fetch", topics, true)
        .with_group(&[], true)
}

pub fn metadata(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use metadata_response::*;
    let topic = |topic: &Topic| {
        let partition = |index, _| {
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_replica_nodes(vec![BrokerId(1); 3])
        };
        MetadataResponseTopic::default()
            .with_name(Some(topic.parts(false).0))
            .with_topic_id(topic.id())
            .with_partitions(topic.each(partition))
    };
    let response = MetadataResponse::default()
        .with_brokers(vec![MetadataResponseBroker::default().with_host(text("broker")); 2])
        .with_topics(topics.iter().map(topic).collect());
    let mut exchange = exchange(version, correlation, MetadataRequest::default(), response);
    let named = topics.iter().filter(|_| version >= 10);
    exchange.learnt.extend(named.map(|topic| (format!("name {} {}", topic.id(), topic.name), 0)));
    exchange
}

fn offset_commit(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use offset_commit_request::*;
    let topic = |topic: &Topic| {
        let (name, id) = topic.parts(version >= 10);
        let partition = |index, _| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_metadata(Some(text("m")))
        };
        OffsetCommitRequestTopic::default()
            .with_name(name)
            .with_topic_id(id)
            .with_partitions(topic.each(partition))
    };
    let request = OffsetCommitRequest::default()
        .with_group_id(group())
        .with_topics(topics.iter().map(topic).collect());
    exchange(version, correlation, request, Default::default())
        .with_group_partitions(topics, version >= 10)
}

fn offset_fetch(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use offset_fetch_request::*;
    let old = |topic: &Topic| {
        OffsetFetchRequestTopic::default()
            .with_name(topic.parts(false).0)
            .with_partition_indexes(topic.indexes())
    };
    let new = |topic: &Topic| {
        let (name, id) = topic.parts(version >= 10);
        OffsetFetchRequestTopics::default()
            .with_name(name)
            .with_topic_id(id)
            .with_partition_indexes(topic.indexes())
    };
    let request = if version < 8 {
        OffsetFetchRequest::default()
            .with_group_id(group())
            .with_topics(Some(topics.iter().map(old).collect()))
    } else {
        let one = OffsetFetchRequestGroup::default()
            .with_group_id(group())
            .with_topics(Some(topics.iter().map(new).collect()));
        OffsetFetchRequest::default().with_groups(vec![one])
    };
    exchange(version, correlation, request, Default::default())
        .with_group_partitions(topics, version >= 10)
}

fn join_group(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    let mut subscription = Vec::new();
    subscription.put_i16(3);
    let names = topics.iter().map(|topic| text(&topic.name)).collect();
    ConsumerProtocolSubscription::default()
        .with_topics(names)
        .encode(&mut subscription, 3)
        .unwrap();
    let protocol = join_group_request::JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(subscription.into());
    let is_consumer = version != 3;
    let request = JoinGroupRequest::default()
        .with_group_id(group())
        .with_protocol_type(text(if is_consumer { "consumer" } else { "connect" }))
        .with_protocols(vec![protocol; 2]);
    exchange(version, correlation, request, Default::default())
        .with_group(if is_consumer { topics } else { &[] }, false)
}

fn names(topics: &[Topic]) -> Option<Vec<TopicName>> {
    Some(topics.iter().map(|topic| topic.parts(false).0).collect())
}

fn consumer_heartbeat(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use consumer_group_heartbeat_request::*;
    let owned = |topic: &Topic| {
        TopicPartitions::default().with_topic_id(topic.id()).with_partitions(topic.indexes())
    };
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group())
        .with_subscribed_topic_names(names(topics))
        .with_topic_partitions(Some(topics.iter().map(owned).collect()));
    exchange(version, correlation, request, Default::default())
        .with_group(topics, false)
        .with_group_partitions(topics, true)
}

fn share_heartbeat(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    let request = ShareGroupHeartbeatRequest::default()
        .with_group_id(group())
        .with_subscribed_topic_names(names(topics));
    exchange(version, correlation, request, Default::default()).with_group(topics, false)
}

fn find_coordinator(version: i16, correlation: i32, _: &[Topic]) -> Exchange {
    let is_group = version % 3 != 2;
    let request = FindCoordinatorRequest::default().with_key_type(i8::from(!is_group));
    let request = if version < 4 {
        request.with_key(text(GROUP))
    } else {
        request.with_coordinator_keys(vec![text(GROUP)])
    };
    let exchange = exchange(version, correlation, request, Default::default());
    if is_group { exchange.with_group(&[], false) } else { exchange }
}

fn api_versions(version: i16, correlation: i32, _: &[Topic]) -> Exchange {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("lib"))
        .with_client_software_version(text("1.2"));
    let exchange = exchange(version, correlation, request, Default::default());
    if version >= 3 { exchange.with("software lib 1.2") } else { exchange }
}

fn create_topics(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use create_topics_request::*;
    let placed = CreatableReplicaAssignment::default()
        .with_partition_index(4)
        .with_broker_ids(vec![BrokerId(1); 2]);
    let setting = CreatableTopicConfig::default().with_name(text("retention.ms")).with_value(None);
    let topic = |topic: &Topic| {
        let one = CreatableTopic::default().with_name(topic.parts(false).0).with_num_partitions(12);
        one.with_assignments(vec![placed.clone()])
            .with_configs(vec![setting.clone()])
            .with_unknown_tagged_fields(tags(version >= 5))
    };
    let request = CreateTopicsRequest::default().with_topics(topics.iter().map(topic).collect());
    let lines =
        topics.iter().flat_map(|topic| [5, 12].map(|size| format!("size {} {size}", topic.name)));
    lines.fold(exchange(version, correlation, request, Default::default()), |all, line| {
        all.with(&line)
    })
}

fn delete_topics(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    let by_id = |topic: &Topic| {
        delete_topics_request::DeleteTopicState::default().with_name(None).with_topic_id(topic.id())
    };
    let request = match version {
        6.. => DeleteTopicsRequest::default().with_topics(topics.iter().map(by_id).collect()),
        _ => DeleteTopicsRequest::default()
            .with_topic_names(topics.iter().map(|topic| topic.parts(false).0).collect()),
    };
    let lines = topics.iter().map(|topic| format!("delete {}", topic.label(version >= 6)));
    lines.fold(exchange(version, correlation, request, Default::default()), |all, line| {
        all.with(&line)
    })
}

fn create_partitions(version: i16, correlation: i32, topics: &[Topic]) -> Exchange {
    use create_partitions_request::*;
    let placed = (version % 2 == 0)
        .then(|| vec![CreatePartitionsAssignment::default().with_broker_ids(vec![BrokerId(1)])]);
    let topic = |topic: &Topic| {
        CreatePartitionsTopic::default()
            .with_name(topic.parts(false).0)
            .with_count(30)
            .with_assignments(placed.clone())
    };
    let request =
        CreatePartitionsRequest::default().with_topics(topics.iter().map(topic).collect());
    let lines = topics.iter().map(|topic| format!("size {} 30", topic.name));
    lines.fold(exchange(version, correlation, request, Default::default()), |all, line| {
        all.with(&line)
    })
}

/// A handshake and its tokens, each with the error code that answers it. Version -1 is bare tokens.
pub fn login(version: i16, mechanism: &str, tokens: &[(&str, i16)]) -> Vec<Exchange> {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    let token = |(correlation, &(token, error)): (i32, &(&str, i16))| {
        if version < 0 {
            let response = if error == 0 { wire::frame(b"") } else { Vec::new() };
            return Exchange {
                request: wire::frame(token.as_bytes()),
                response,
                ..Exchange::default()
            };
        }
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into());
        exchange(
            version,
            correlation,
            request,
            SaslAuthenticateResponse::default().with_error_code(error),
        )
    };
    [exchange(i16::from(version >= 0), 1, request, Default::default())]
        .into_iter()
        .chain((2..).zip(tokens).map(token))
        .collect()
}

/// Every version that the encoder knows of every API that is read, and one that is not.
pub fn all(topics: &[Topic]) -> Vec<(String, Exchange)> {
    let mut all = Vec::new();
    macro_rules! add {
        ($request:ident, $make:expr) => {
            for version in $request::VERSIONS.min..=$request::VERSIONS.max {
                all.push((
                    format!("{} v{version}", stringify!($request)),
                    $make(version, 100 + all.len() as i32, topics),
                ));
            }
        };
        ($request:ident with $group:expr) => {
            add!($request, |version, correlation, _| {
                exchange(
                    version,
                    correlation,
                    $request::default().with_group_id($group),
                    Default::default(),
                )
                .with_group(&[], false)
            })
        };
    }
    add!(ProduceRequest, produce);
    add!(FetchRequest, fetch);
    add!(ShareFetchRequest, share_fetch);
    add!(MetadataRequest, metadata);
    add!(OffsetCommitRequest, offset_commit);
    add!(OffsetFetchRequest, offset_fetch);
    add!(JoinGroupRequest, join_group);
    add!(ConsumerGroupHeartbeatRequest, consumer_heartbeat);
    add!(ShareGroupHeartbeatRequest, share_heartbeat);
    add!(FindCoordinatorRequest, find_coordinator);
    add!(CreateTopicsRequest, create_topics);
    add!(DeleteTopicsRequest, delete_topics);
    add!(CreatePartitionsRequest, create_partitions);
    add!(ApiVersionsRequest, api_versions);
    add!(HeartbeatRequest with group());
    add!(LeaveGroupRequest with group());
    add!(SyncGroupRequest with group());
    add!(StreamsGroupHeartbeatRequest with group());
    add!(ShareAcknowledgeRequest with Some(group()));
    add!(ListGroupsRequest, |version, correlation, _| exchange(
        version,
        correlation,
        ListGroupsRequest::default(),
        Default::default()
    ));
    all
}
