//! Finds the group of a fetching connection.
//!
//! A Fetch request names no group, and most clients keep their group traffic on another
//! connection, often to another broker. What the two have in common is an address, a client id and
//! partitions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::topics::Topics;
use crate::model::{ConnectionId, Member, Name, Subject, TopicRef};

/// Bounds on what clients can make us remember.
const MAX_GROUPS_EACH: usize = 1024;
const MAX_SUBJECTS_IN_ALL: usize = 500_000;

/// A partition that a group has not named for this long may have gone to another member.
const ASSIGNMENT_IDLE: Duration = Duration::from_secs(60);

pub type ClientKey = (IpAddr, Name);

/// The groups that a connection may belong to. More than one cannot be told apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Belonging {
    pub groups: Vec<Name>,
    pub source: GroupSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupSource {
    #[default]
    Nowhere,
    OwnTraffic,
    SiblingTraffic,
    Cluster,
    ClientId,
}

/// The open connections of each client. Most have one, for which a set of its own is too large.
#[derive(Default)]
struct Clients(BTreeSet<(ClientKey, ConnectionId)>);

impl Clients {
    fn connections(&self, key: &ClientKey) -> impl Iterator<Item = ConnectionId> {
        let [first, last] = [0, u64::MAX].map(|id| (key.clone(), ConnectionId(id)));
        self.0.range(first..=last).map(|(_, id)| *id)
    }
}

#[derive(Default)]
struct Membership {
    seen_on: HashSet<ConnectionId>,
    reads: Reads,
}

/// A group's topics, with the partitions of each and when they were last named.
type Reads = HashMap<TopicRef, HashMap<u32, Instant>>;

fn size(reads: &Reads) -> usize {
    reads.values().map(|partitions| 1 + partitions.len()).sum()
}

/// Each method that changes something adds the connections that it concerns to `concerned`.
#[derive(Default)]
pub struct Groups {
    clients: Clients,
    /// The groups that were seen on their connections.
    seen: HashMap<ClientKey, BTreeMap<Name, Membership>>,
    subjects: usize,
    from_cluster: HashMap<ClientKey, BTreeMap<Name, Reads>>,
}

impl Groups {
    pub fn join(&mut self, key: ClientKey, connection: ConnectionId) {
        self.clients.0.insert((key, connection));
    }

    /// Drops a connection, and the groups that only it showed.
    pub fn leave(
        &mut self,
        key: &ClientKey,
        connection: ConnectionId,
        concerned: &mut HashSet<ConnectionId>,
    ) {
        self.clients.0.remove(&(key.clone(), connection));
        let Some(groups) = self.seen.get_mut(key) else { return };
        let orphaned = groups.extract_if(.., |_, membership| {
            membership.seen_on.remove(&connection) && membership.seen_on.is_empty()
        });
        if let Some(subjects) =
            orphaned.map(|(_, membership)| size(&membership.reads)).reduce(|a, b| a + b)
        {
            self.subjects -= subjects;
            concerned.extend(self.clients.connections(key));
        }
        if groups.is_empty() {
            self.seen.remove(key);
        }
    }

    pub fn note(
        &mut self,
        now: Instant,
        key: &ClientKey,
        connection: ConnectionId,
        group: Name,
        subject: Option<Subject>,
        concerned: &mut HashSet<ConnectionId>,
    ) {
        let groups = self.seen.entry(key.clone()).or_default();
        if groups.len() >= MAX_GROUPS_EACH && !groups.contains_key(&group) {
            return;
        }
        let has_rivals = groups.len() > 1 || self.from_cluster.contains_key(key);
        let mut is_news = !groups.contains_key(&group);
        let membership = groups.entry(group).or_default();
        concerned.extend(membership.seen_on.insert(connection).then_some(connection));
        if let Some(Subject { topic, partition }) =
            subject.filter(|_| self.subjects < MAX_SUBJECTS_IN_ALL)
        {
            let is_new_topic = !membership.reads.contains_key(&topic);
            let partitions = membership.reads.entry(topic).or_default();
            let is_new_partition =
                partition.is_some_and(|one| partitions.insert(one, now).is_none());
            self.subjects += usize::from(is_new_topic) + usize::from(is_new_partition);
            // Partitions only ever decide between groups.
            is_news |= is_new_topic || (is_new_partition && has_rivals);
        }
        if is_news {
            concerned.extend(self.clients.connections(key));
        }
    }

    pub fn replace_members(
        &mut self,
        now: Instant,
        members: Vec<Member>,
        concerned: &mut HashSet<ConnectionId>,
    ) {
        let before = std::mem::take(&mut self.from_cluster);
        for Member { group, host, client_id, assigned } in members {
            let reads =
                self.from_cluster.entry((host, client_id)).or_default().entry(group).or_default();
            for Subject { topic, partition } in assigned {
                reads.entry(topic).or_default().extend(partition.map(|one| (one, now)));
            }
        }
        let described = before.keys().chain(self.from_cluster.keys());
        concerned.extend(described.flat_map(|key| self.clients.connections(key)));
    }

    pub fn expire(&mut self, now: Instant, concerned: &mut HashSet<ConnectionId>) {
        for (key, groups) in &mut self.seen {
            let partitions =
                groups.values_mut().flat_map(|membership| membership.reads.values_mut());
            let gone: usize = partitions
                .map(|all| all.extract_if(|_, at| now - *at > ASSIGNMENT_IDLE).count())
                .sum();
            self.subjects -= gone;
            if gone > 0 {
                concerned.extend(self.clients.connections(key));
            }
        }
    }

    /// Whether anything at all says that this client is in `group`.
    pub fn has(&self, key: &ClientKey, group: &Name) -> bool {
        self.seen.get(key).is_some_and(|groups| groups.contains_key(group))
            || self.from_cluster.get(key).is_some_and(|groups| groups.contains_key(group))
    }

    /// The groups of `connection`, which fetches `fetched`. A stranger has logged in as another user.
    pub fn of(
        &self,
        key: &ClientKey,
        connection: ConnectionId,
        fetched: &[&Subject],
        topics: &Topics,
        is_stranger: impl Fn(&ConnectionId) -> bool,
    ) -> Belonging {
        let local = || self.seen.get(key).into_iter().flatten();
        let own: Vec<_> = local()
            .filter(|(_, membership)| membership.seen_on.contains(&connection))
            .map(|(group, _)| group.clone())
            .collect();
        if own.len() == 1 || (fetched.is_empty() && !own.is_empty()) {
            return Belonging { groups: own, source: GroupSource::OwnTraffic };
        }
        if fetched.is_empty() {
            return Belonging::default();
        }

        // What the coordinator says is whole and current, so it replaces what was seen in passing.
        let mut evidence: BTreeMap<_, _> =
            local().map(|(group, membership)| (group, &membership.reads)).collect();
        for (group, reads) in self.from_cluster.get(key).into_iter().flatten() {
            if !reads.is_empty() || !evidence.contains_key(group) {
                evidence.insert(group, reads);
            }
        }
        for (group, _) in local().filter(|(_, one)| one.seen_on.iter().all(&is_stranger)) {
            evidence.remove(group);
        }
        let mut partitions = HashMap::<&Name, Vec<u32>>::new();
        for (name, subject) in
            fetched.iter().filter_map(|subject| Some((topics.name(&subject.topic)?, subject)))
        {
            partitions.entry(name).or_default().extend(subject.partition);
        }
        let fits: Vec<_> = evidence
            .into_iter()
            .map(|(group, reads)| (group, fit(reads, &partitions, topics)))
            .collect();
        // Assignments change, so other partitions rule a group out only where another has these.
        let least = if fits.iter().any(|(_, fit)| *fit == Fit::SamePartition) {
            Fit::Possible
        } else {
            Fit::OtherPartitions
        };
        let groups: Vec<_> = fits
            .into_iter()
            .filter(|(_, fit)| *fit >= least)
            .map(|(group, _)| group.clone())
            .collect();
        let source = match groups.first() {
            None => GroupSource::Nowhere,
            Some(first) if local().any(|(group, _)| group == first) => GroupSource::SiblingTraffic,
            Some(_) => GroupSource::Cluster,
        };
        Belonging { groups, source }
    }
}

/// How what a group reads compares with what a connection fetches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    OtherTopics,
    OtherPartitions,
    Possible,
    SamePartition,
}

fn fit(reads: &Reads, fetched: &HashMap<&Name, Vec<u32>>, topics: &Topics) -> Fit {
    let (mut same_topic, mut has_partitions) = (false, false);
    let mut is_unclear = reads.is_empty() || fetched.is_empty();
    for (topic, assigned) in reads {
        match topics.name(topic).map(|name| fetched.get(name)) {
            Some(Some(partitions)) if partitions.iter().any(|one| assigned.contains_key(one)) => {
                return Fit::SamePartition;
            }
            Some(Some(_)) => {
                (same_topic, has_partitions) = (true, has_partitions || !assigned.is_empty())
            }
            Some(None) => {}
            None => is_unclear = true,
        }
    }
    match (has_partitions, same_topic || is_unclear) {
        (true, _) => Fit::OtherPartitions,
        (false, true) => Fit::Possible,
        (false, false) => Fit::OtherTopics,
    }
}

/// The group in a Java consumer's default client id, `consumer-<group>-<number>`.
pub fn named_in(client_id: &Name) -> Option<Belonging> {
    let (group, number) = client_id.raw().strip_prefix("consumer-")?.rsplit_once('-')?;
    // A consumer without a group has "null" in its place.
    (number.parse::<u32>().is_ok() && group != "null")
        .then(|| Belonging { groups: vec![group.into()], source: GroupSource::ClientId })
}
