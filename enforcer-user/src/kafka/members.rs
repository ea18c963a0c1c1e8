//! The members of the groups that one broker coordinates.

use anyhow::Result;
use bytes::{Buf, Bytes};
use kafka_protocol::messages::*;

use super::connection::{Connection, succeeded};
use crate::model::{Member, Subject, TopicRef};

/// Keeps each response well under its limit.
const GROUPS_AT_ONCE: usize = 200;

/// A group that we may not describe is passed over.
pub async fn of(broker: &mut Connection) -> Result<Vec<Member>> {
    let listed = broker.ask(ListGroupsRequest::default()).await?;
    succeeded(listed.error_code)?;
    let ids_of = |kind: &str| -> Vec<GroupId> {
        let is_kind = |group: &&list_groups_response::ListedGroup| match group
            .group_type
            .to_lowercase()
            .as_str()
        {
            "" | "classic" => kind == "classic" && &*group.protocol_type == "consumer",
            other => other == kind,
        };
        let live =
            listed.groups.iter().filter(|group| !["Empty", "Dead"].contains(&&*group.group_state));
        live.filter(is_kind).map(|group| group.group_id.clone()).collect()
    };

    let mut members = Vec::new();
    // The four kinds of description are alike in their fields' names, and in nothing else.
    macro_rules! describe {
        ($kind:literal, $request:expr, |$member:ident| $assigned:expr) => {
            for ids in ids_of($kind).chunks(GROUPS_AT_ONCE) {
                for group in broker.ask($request(ids.to_vec())).await?.groups {
                    for $member in &group.members {
                        // Java prints an address as `name/address%scope`, mostly with no name.
                        let host = $member
                            .client_host
                            .rsplit('/')
                            .next()
                            .and_then(|host| host.split('%').next());
                        let Some(Ok(host)) = host.map(str::parse::<std::net::IpAddr>) else {
                            continue;
                        };
                        members.push(Member {
                            group: group.group_id.as_str().into(),
                            host: host.to_canonical(),
                            client_id: $member.client_id.as_str().into(),
                            assigned: $assigned,
                        });
                    }
                }
            }
        };
    }
    describe!("classic", |ids| DescribeGroupsRequest::default().with_groups(ids), |member| {
        classic_assignment(member.member_assignment.clone()).unwrap_or_default()
    });
    describe!(
        "consumer",
        |ids| ConsumerGroupDescribeRequest::default().with_group_ids(ids),
        |member| {
            member
                .assignment
                .topic_partitions
                .iter()
                .flat_map(|one| subjects(&one.topic_name, &one.partitions))
                .collect()
        }
    );
    describe!("share", |ids| ShareGroupDescribeRequest::default().with_group_ids(ids), |member| {
        member
            .assignment
            .topic_partitions
            .iter()
            .flat_map(|one| subjects(&one.topic_name, &one.partitions))
            .collect()
    });
    // A Streams member's client id is its own, so its partitions are not needed.
    describe!(
        "streams",
        |ids| StreamsGroupDescribeRequest::default().with_group_ids(ids),
        |member| Vec::new()
    );
    Ok(members)
}

fn subjects(topic: &str, partitions: &[i32]) -> Vec<Subject> {
    let topic = TopicRef::Name(topic.into());
    partitions
        .iter()
        .map(|&partition| Subject { topic: topic.clone(), partition: partition.try_into().ok() })
        .collect()
}

/// These bytes are whatever the group's leader wrote. The generated decoder would reserve memory
/// for any count that they state, so they are read here.
pub fn classic_assignment(mut bytes: Bytes) -> Option<Vec<Subject>> {
    let _version = bytes.try_get_i16().ok()?;
    let mut assigned = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let len = usize::from(bytes.try_get_u16().ok()?);
        let topic = (len <= bytes.len()).then(|| bytes.split_to(len))?;
        let partitions: Option<Vec<_>> =
            (0..bytes.try_get_i32().ok()?).map(|_| bytes.try_get_i32().ok()).collect();
        assigned.extend(subjects(str::from_utf8(&topic).ok()?, &partitions?));
    }
    Some(assigned)
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::Encodable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn assignments_read_back_and_damage_is_harmless(
            partitions in prop::collection::vec(0..1000, 0..5),
            at: prop::sample::Index,
            byte: u8,
        ) {
            let topic = consumer_protocol_assignment::TopicPartition::default().with_topic(TopicName("t".into())).with_partitions(partitions.clone());
            let mut bytes = vec![0, 3];
            ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]).encode(&mut bytes, 3).unwrap();
            prop_assert_eq!(classic_assignment(bytes.clone().into()), Some(subjects("t", &partitions)));
            *at.get_mut(&mut bytes) = byte;
            let len = bytes.len();
            prop_assert!(classic_assignment(bytes.into()).unwrap_or_default().len() <= len / 4);
        }
    }
}
