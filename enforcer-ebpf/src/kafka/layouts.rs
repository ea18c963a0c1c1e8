//! The messages that are read, field by field, as far as they matter.
//!
//! A new Kafka version is a change to a range here. Field names in comments are those of Kafka's
//! own message definitions.

use super::SpotKind;
use crate::maps::Activity;

#[derive(Clone, Copy)]
pub enum Field {
    /// Bytes of no interest.
    Fixed(u8),
    /// A string of no interest.
    Text,
    /// An array of no interest, whose items have this fixed size.
    FixedArray(u8),
    /// An array of structures, each ending in tags if the version is flexible.
    Structs(&'static [Row]),
    /// An array of plain values.
    Values(&'static [Row]),
    /// The tags of a structure that is not in an array.
    Tags,
    /// Bytes that hold a message of their own, which is never flexible. Nothing after is read.
    Embedded(&'static [Row]),
    /// An array of which only the first structure is read. Nothing after is read.
    First(&'static [Row]),
    Name(Role),
    TopicId,
    Partition,
    /// A fetch's offset in a request, and the partition's high watermark in a response.
    Position,
    /// A byte. The rest is read only if it is zero.
    ZeroByte,
    /// SaslHandshake's `Mechanism`, and the `ErrorCode` that answers it.
    Mechanism,
    MechanismReply,
    /// SaslAuthenticate's `AuthBytes`, and the `ErrorCode` that answers it.
    Token,
    TokenReply,
    /// Produce's `Acks`: zero means that no response will come.
    Acks,
    /// JoinGroup's `ProtocolType`: the rest is read only if it is `consumer`.
    ConsumerProtocol,
    Records(Activity),
    /// One of the fields that may be changed.
    Spot(SpotKind),
    /// Takes no bytes. The rest is read only if the connection is throttled.
    IfThrottled,
    /// Takes no bytes, and reports the topic and group read so far.
    Report(Activity),
}

/// What a name is the name of.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    ClientId,
    Group,
    Topic,
    SoftwareName,
    SoftwareVersion,
    Server,
}

/// A field, and the versions that have it.
#[derive(Clone, Copy)]
pub struct Row {
    pub first: u8,
    pub last: u8,
    pub field: Field,
}

const fn between(first: u8, last: u8, field: Field) -> Row {
    Row { first, last, field }
}

const fn since(first: u8, field: Field) -> Row {
    between(first, u8::MAX, field)
}

const fn until(last: u8, field: Field) -> Row {
    between(0, last, field)
}

const fn all(field: Field) -> Row {
    since(0, field)
}

pub struct Api {
    pub key: u8,
    pub last_version: u8,
    pub first_flexible: u8,
    pub request: &'static [Row],
    /// Empty if responses are of no interest.
    pub response: &'static [Row],
}

const fn api(key: u8, last_version: u8, first_flexible: u8, request: &'static [Row]) -> Api {
    Api { key, last_version, first_flexible, request, response: &[] }
}

use Field::*;

const NEVER: u8 = u8::MAX;
const GROUP_ID: Field = Name(Role::Group);
const TOPIC_NAME: Field = Name(Role::Topic);
const GROUP: Row = all(Report(Activity::GROUP));
const GROUP_PARTITIONS: Row = all(Values(&[all(Partition), GROUP]));
const GROUP_ALONE: &[Row] = &[all(GROUP_ID), GROUP];

pub const APIS: &[Api] = &[
    Api { response: PRODUCE_RESPONSE, ..api(0, 13, 9, PRODUCE) },
    Api { response: FETCH_RESPONSE, ..api(1, 18, 12, FETCH) },
    Api { response: METADATA_RESPONSE, ..api(3, 13, 9, &[]) },
    api(8, 10, 8, OFFSET_COMMIT),
    api(9, 10, 6, OFFSET_FETCH),
    api(10, 6, 3, FIND_COORDINATOR),
    api(11, 9, 6, JOIN_GROUP),
    api(12, 4, 4, GROUP_ALONE), // Heartbeat
    api(13, 5, 4, GROUP_ALONE), // LeaveGroup
    api(14, 5, 4, GROUP_ALONE), // SyncGroup
    Api { response: &[all(MechanismReply)], ..api(17, 1, NEVER, &[all(Mechanism)]) },
    api(18, 5, 3, &[since(3, Name(Role::SoftwareName)), since(3, Name(Role::SoftwareVersion))]),
    api(19, 7, 5, CREATE_TOPICS),
    api(20, 6, 4, DELETE_TOPICS),
    Api { response: &[all(TokenReply)], ..api(36, 2, 2, &[all(Token)]) },
    api(37, 3, 2, CREATE_PARTITIONS),
    api(68, 1, 0, CONSUMER_GROUP_HEARTBEAT),
    api(76, 1, 0, SHARE_GROUP_HEARTBEAT),
    Api { response: SHARE_FETCH_RESPONSE, ..api(78, 2, 0, SHARE_FETCH) },
    api(79, 2, 0, GROUP_ALONE), // ShareAcknowledge
    api(88, 1, 0, GROUP_ALONE), // StreamsGroupHeartbeat
];

const PRODUCE: &[Row] = &[
    since(3, Text), // TransactionalId
    all(Acks),
    all(Fixed(4)), // TimeoutMs
    all(Structs(&[
        until(12, TOPIC_NAME),
        since(13, TopicId),
        all(Structs(&[all(Partition), all(Records(Activity::PRODUCE))])),
    ])),
];

const PRODUCE_RESPONSE: &[Row] = &[
    all(IfThrottled),
    all(Structs(&[
        until(12, Text),      // Name
        since(13, Fixed(16)), // TopicId
        all(Structs(&[
            all(Fixed(14)),                                 // Index, ErrorCode, BaseOffset
            since(2, Fixed(8)),                             // LogAppendTimeMs
            since(5, Fixed(8)),                             // LogStartOffset
            since(8, Structs(&[all(Fixed(4)), all(Text)])), // RecordErrors
            since(8, Text),                                 // ErrorMessage
        ])),
    ])),
    since(1, Spot(SpotKind::PRODUCE_THROTTLE)),
];

const FETCH: &[Row] = &[
    until(14, Fixed(4)), // ReplicaId
    all(Fixed(8)),       // MaxWaitMs, MinBytes
    since(3, Spot(SpotKind::MAX_BYTES)),
    since(4, Fixed(1)), // IsolationLevel
    since(7, Fixed(8)), // SessionId, SessionEpoch
    all(Structs(&[
        until(12, TOPIC_NAME),
        since(13, TopicId),
        all(Structs(&[
            all(Partition),
            since(9, Fixed(4)), // CurrentLeaderEpoch
            all(Position),
            all(Report(Activity::FETCH)),
            since(12, Fixed(4)), // LastFetchedEpoch
            since(5, Fixed(8)),  // LogStartOffset
            all(Fixed(4)),       // PartitionMaxBytes
        ])),
    ])),
];

const FETCH_RESPONSE: &[Row] = &[
    since(1, Spot(SpotKind::FETCH_THROTTLE)),
    since(7, Fixed(6)), // ErrorCode, SessionId
    all(Structs(&[
        until(12, TOPIC_NAME),
        since(13, TopicId),
        all(Structs(&[
            all(Partition),
            all(Fixed(2)), // ErrorCode
            all(Position),
            since(4, Fixed(8)),                   // LastStableOffset
            since(5, Fixed(8)),                   // LogStartOffset
            since(4, Structs(&[all(Fixed(16))])), // AbortedTransactions
            since(11, Fixed(4)),                  // PreferredReadReplica
            all(Records(Activity::FETCH)),
        ])),
    ])),
];

/// Before version 10 it has no topic ids, and so nothing of interest.
const METADATA_RESPONSE: &[Row] = &[
    since(10, Fixed(4)), // ThrottleTimeMs
    since(10, Structs(&[all(Fixed(4)), all(Text), all(Fixed(4)), all(Text)])), // Brokers
    since(10, Text),     // ClusterId
    since(10, Fixed(4)), // ControllerId
    since(10, Structs(METADATA_TOPIC)),
];

const METADATA_TOPIC: &[Row] = &[
    all(Fixed(2)), // ErrorCode
    all(TOPIC_NAME),
    all(TopicId),
    all(Report(Activity::NAMING)),
    all(Fixed(1)), // IsInternal
    all(Structs(&[all(Fixed(14)), all(FixedArray(4)), all(FixedArray(4)), all(FixedArray(4))])),
    all(Fixed(4)), // TopicAuthorizedOperations
];

const SIZING: Row = all(Report(Activity::SIZING));
const DELETING: Row = all(Report(Activity::DELETING));

const CREATE_TOPICS: &[Row] = &[all(Structs(&[
    all(TOPIC_NAME),
    all(Partition), // NumPartitions
    SIZING,
    all(Fixed(2)), // ReplicationFactor
    all(Structs(&[all(Partition), all(Report(Activity::PLACING)), all(FixedArray(4))])), // Assignments
    all(Structs(&[all(Text), all(Text)])),                                               // Configs
]))];

const DELETE_TOPICS: &[Row] = &[
    until(5, Values(&[all(TOPIC_NAME), DELETING])),
    since(6, Structs(&[all(TOPIC_NAME), all(TopicId), DELETING])),
];

const CREATE_PARTITIONS: &[Row] = &[all(Structs(&[
    all(TOPIC_NAME),
    all(Partition), // Count
    SIZING,
    all(Structs(&[all(FixedArray(4))])), // Assignments
]))];

const OFFSET_COMMIT: &[Row] = &[
    all(GROUP_ID),
    GROUP,
    since(1, Fixed(4)),      // GenerationIdOrMemberEpoch
    since(1, Text),          // MemberId
    since(7, Text),          // GroupInstanceId
    between(2, 4, Fixed(8)), // RetentionTimeMs
    all(Structs(&[
        until(9, TOPIC_NAME),
        since(10, TopicId),
        GROUP,
        all(Structs(&[
            all(Partition),
            GROUP,
            all(Fixed(8)),           // CommittedOffset
            since(6, Fixed(4)),      // CommittedLeaderEpoch
            between(1, 1, Fixed(8)), // CommitTimestamp
            all(Text),               // CommittedMetadata
        ])),
    ])),
];

const OFFSET_FETCH_TOPICS: Field =
    Structs(&[until(9, TOPIC_NAME), since(10, TopicId), GROUP, GROUP_PARTITIONS]);

const OFFSET_FETCH_GROUP: &[Row] = &[
    all(GROUP_ID),
    GROUP,
    since(9, Text),     // MemberId
    since(9, Fixed(4)), // MemberEpoch
    all(OFFSET_FETCH_TOPICS),
];

const OFFSET_FETCH: &[Row] = &[
    until(7, GROUP_ID),
    until(7, Report(Activity::GROUP)),
    until(7, OFFSET_FETCH_TOPICS),
    since(8, Structs(OFFSET_FETCH_GROUP)),
];

/// The byte is `KeyType`, which is zero for a group.
const FIND_COORDINATOR: &[Row] = &[
    until(3, GROUP_ID),
    since(1, ZeroByte),
    until(3, Report(Activity::GROUP)),
    since(4, Values(GROUP_ALONE)),
];

const TOPIC_NAMES: Row = all(Values(&[all(TOPIC_NAME), GROUP]));

const JOIN_GROUP: &[Row] = &[
    all(GROUP_ID),
    GROUP,
    all(Fixed(4)),      // SessionTimeoutMs
    since(1, Fixed(4)), // RebalanceTimeoutMs
    all(Text),          // MemberId
    since(5, Text),     // GroupInstanceId
    all(ConsumerProtocol),
    // Every assignor's subscription starts with a version and the same topics.
    all(First(&[all(Text), all(Embedded(&[all(Fixed(2)), TOPIC_NAMES]))])),
];

const CONSUMER_GROUP_HEARTBEAT: &[Row] = &[
    all(GROUP_ID),
    GROUP,
    all(Text),     // MemberId
    all(Fixed(4)), // MemberEpoch
    all(Text),     // InstanceId
    all(Text),     // RackId
    all(Fixed(4)), // RebalanceTimeoutMs
    TOPIC_NAMES,
    since(1, Text), // SubscribedTopicRegex
    all(Text),      // ServerAssignor
    all(Structs(&[all(TopicId), GROUP, GROUP_PARTITIONS])),
];

const SHARE_GROUP_HEARTBEAT: &[Row] = &[
    all(GROUP_ID),
    GROUP,
    all(Text),     // MemberId
    all(Fixed(4)), // MemberEpoch
    all(Text),     // RackId
    TOPIC_NAMES,
];

const SHARE_FETCH: &[Row] = &[
    all(GROUP_ID),
    GROUP,
    all(Text),      // MemberId
    all(Fixed(12)), // ShareSessionEpoch, MaxWaitMs, MinBytes
    all(Spot(SpotKind::MAX_BYTES)),
    since(1, Fixed(8)), // MaxRecords, BatchSize
    since(2, Fixed(2)), // ShareAcquireMode, IsRenewAck
    all(Structs(&[
        all(TopicId),
        all(Structs(&[
            all(Partition),
            all(Report(Activity::FETCH)),
            until(0, Fixed(4)), // PartitionMaxBytes
            all(Structs(&[all(Fixed(16)), all(FixedArray(1))])), // AcknowledgementBatches
        ])),
    ])),
];

const SHARE_FETCH_RESPONSE: &[Row] = &[
    all(Spot(SpotKind::FETCH_THROTTLE)),
    all(Fixed(2)),      // ErrorCode
    all(Text),          // ErrorMessage
    since(1, Fixed(4)), // AcquisitionLockTimeoutMs
    all(Structs(&[
        all(TopicId),
        all(Structs(&[
            all(Partition),
            all(Fixed(2)), // ErrorCode
            all(Text),     // ErrorMessage
            all(Fixed(2)), // AcknowledgeErrorCode
            all(Text),     // AcknowledgeErrorMessage
            all(Fixed(8)), // CurrentLeader
            all(Tags),
            all(Records(Activity::FETCH)),
            all(Structs(&[all(Fixed(18))])), // AcquiredRecords
        ])),
    ])),
];
