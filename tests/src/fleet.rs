//! Three brokers, each a controller too and behind a slow link of its own.

use std::cell::RefCell;
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;

use crate::broker::{Broker, FRUGAL, LOG_DIR, PORT_V4, Setup};
use crate::clock::wait_for;
use crate::enforcer::Enforcer;
use crate::java::Jvm;
use crate::lab::{Lab, Link};
use crate::wire::{RawClient, text};

pub const IDS: [i32; 3] = [1, 2, 3];
pub const MEGABITS: u32 = 100;
const OPEN_MEGABITS: u32 = 10_000;
const PORT_REPLICATION: u16 = 9091;
const PORT_CONTROLLER: u16 = 9093;

/// Which listener the brokers replicate through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replication {
    OwnListener,
    WithClients,
}

pub struct Fleet {
    brokers: RefCell<[Option<Broker>; 3]>,
    nodes: [Lab; 3],
    lab: Lab,
    replication: Replication,
}

fn host(id: i32) -> [u8; 4] {
    [10, 77, 10 + id as u8, 2]
}

fn address(id: i32, port: u16) -> SocketAddr {
    (host(id), port).into()
}

/// So many replicas, on `leader` and the brokers after it.
pub fn led_by(leader: i32, replicas: i32) -> Vec<i32> {
    (0..replicas).map(|nth| (leader + nth - 1) % 3 + 1).collect()
}

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

impl Fleet {
    pub fn new(replication: Replication) -> Result<Self> {
        let lab = Lab::new(Link { megabits: OPEN_MEGABITS, ..Link::default() })?;
        let node =
            |id: i32| lab.branch(host(id)[2], Link { megabits: MEGABITS, ..Link::default() });
        let nodes = [node(1)?, node(2)?, node(3)?];
        let fleet = Self { brokers: RefCell::default(), nodes, lab, replication };
        fleet.start(&IDS).map(|()| fleet)
    }

    pub fn node(&self, id: i32) -> &Lab {
        &self.nodes[id as usize - 1]
    }

    fn properties(&self, id: i32) -> String {
        let voters = IDS.map(|id| format!("{id}@{}", address(id, PORT_CONTROLLER))).join(",");
        let listeners =
            [("CLIENTS", PORT_V4), ("BROKERS", PORT_REPLICATION), ("CONTROLLER", PORT_CONTROLLER)];
        format!(
            "process.roles=broker,controller
             node.id={id}
             controller.quorum.voters={voters}
             controller.listener.names=CONTROLLER
             listeners={}
             listener.security.protocol.map=CLIENTS:PLAINTEXT,BROKERS:PLAINTEXT,CONTROLLER:PLAINTEXT
             inter.broker.listener.name={}
             log.dirs={}
             offsets.topic.num.partitions=1
             auto.create.topics.enable=false
             auto.leader.rebalance.enable=false
             {FRUGAL}",
            listeners.map(|(name, port)| format!("{name}://{}", address(id, port))).join(","),
            if self.replication == Replication::OwnListener { "BROKERS" } else { "CLIENTS" },
            self.node(id).path(LOG_DIR).display(),
        )
    }

    pub fn start(&self, ids: &[i32]) -> Result<()> {
        let spawn =
            |&id: &i32| Broker::spawn(self.node(id), Setup::default(), &self.properties(id));
        for (&id, mut broker) in ids.iter().zip(ids.iter().map(spawn).collect::<Result<Vec<_>>>()?)
        {
            broker.await_listener(self.node(id), address(id, PORT_V4))?;
            self.brokers.borrow_mut()[id as usize - 1] = Some(broker);
        }
        self.await_brokers(3)
    }

    pub fn kill(&self, id: i32) -> Result<()> {
        self.brokers.borrow_mut()[id as usize - 1] = None;
        self.await_brokers(2)
    }

    pub fn await_brokers(&self, count: usize) -> Result<()> {
        wait_for(&format!("{count} brokers"), 60.0, || {
            Ok(self.client(1)?.ask(12, &MetadataRequest::default())?.brokers.len() == count)
        })
    }

    /// Its router drops all of its packets, or stops doing so.
    pub fn cut_off(&self, id: i32, is_cut: bool) -> Result<()> {
        let forwards = if is_cut { "0" } else { "1" };
        self.node(id)
            .router
            .enter(|| Ok(std::fs::write("/proc/sys/net/ipv4/ip_forward", forwards)?))
    }

    /// Does `work` with the links at full speed.
    pub fn unthrottled<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let set = |megabits| {
            let mut devices = self.nodes.iter().flat_map(|node| [(node, "broker"), (node, "up")]);
            devices.try_for_each(|(node, device)| node.throttle(device, megabits))
        };
        let result = set(OPEN_MEGABITS).and_then(|()| work());
        set(MEGABITS).and(result)
    }

    pub fn jvm(&self, name: &str) -> Result<Jvm> {
        let mut jvm = Jvm::start(&self.lab, name)?;
        jvm.bootstrap = address(1, PORT_V4);
        Ok(jvm)
    }

    /// The first broker's daemon finds its id by its address, and the others in their logs.
    pub fn config(&self, id: i32, classes: &str) -> String {
        let own = match self.replication {
            Replication::OwnListener => {
                format!(", {{ port: {PORT_REPLICATION}, role: replication }}")
            }
            Replication::WithClients => String::new(),
        };
        let log_dirs = (id != 1).then(|| self.node(id).path(LOG_DIR).display().to_string());
        format!(
            "interface: eth0\ncapacity: {MEGABITS} Mbit/s\nreplication_factor: 3\nlog_dirs: [{}]\n\
             listeners: [{PORT_V4}, {{ port: {PORT_CONTROLLER}, role: controller }}{own}]\n\
             kafka: {{ bootstrap: '{}' }}\nclasses: {classes}\n",
            log_dirs.unwrap_or_default(),
            address(id, PORT_V4)
        )
    }

    pub fn enforce(&self, classes: &str) -> Result<Vec<Enforcer<'_>>> {
        let start = |id| Enforcer::spawn(self.node(id), &self.config(id, classes));
        IDS.map(start).into_iter().map(|one| one?.ready()).collect()
    }

    /// From the broker's own machine, where no flood is in its way.
    pub fn client(&self, id: i32) -> Result<RawClient> {
        let socket =
            self.node(id).broker.enter(|| Ok(TcpStream::connect(address(id, PORT_V4))?))?;
        Ok(RawClient { socket, client_id: "lab".into(), correlation: 0 })
    }

    /// Unless `retained`, a partition keeps little beyond what its followers still need.
    pub fn create_topic(&self, name: &str, replicas: &[Vec<i32>], retained: bool) -> Result<()> {
        let assignment = |(brokers, index): (&Vec<i32>, i32)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(ids(brokers))
        };
        let setting = |(key, value)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let short = [("segment.bytes", "8000000"), ("retention.bytes", "16000000")];
        let topic = CreatableTopic::default()
            .with_name(TopicName(text(name)))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(replicas.iter().zip(0..).map(assignment).collect())
            .with_configs(if retained { Vec::new() } else { short.map(setting).into() });
        let answer =
            self.client(1)?.ask(7, &CreateTopicsRequest::default().with_topics(vec![topic]))?;
        ensure!(answer.topics[0].error_code == 0, "{answer:?}");
        wait_for("the topic", 30.0, || Ok(self.partitions(name)?.len() == replicas.len()))
    }

    /// Gives a topic's setting a value, or else its default.
    pub fn configure(&self, topic: &str, key: &str, value: Option<&str>) -> Result<()> {
        let change = AlterableConfig::default()
            .with_name(text(key))
            .with_config_operation(value.is_none().into())
            .with_value(value.map(text));
        let resource =
            AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(vec![change])]);
        let answer = self.client(1)?.ask(1, &request)?;
        ensure!(answer.responses[0].error_code == 0, "{answer:?}");
        Ok(())
    }

    /// Does not wait for new replicas to catch up.
    pub fn reassign(&self, topic: &str, replicas: &[Vec<i32>]) -> Result<()> {
        let partition = |(brokers, index): (&Vec<i32>, i32)| {
            ReassignablePartition::default()
                .with_partition_index(index)
                .with_replicas(Some(ids(brokers)))
        };
        let topic = ReassignableTopic::default()
            .with_name(TopicName(text(topic)))
            .with_partitions(replicas.iter().zip(0..).map(partition).collect());
        let answer = self
            .client(1)?
            .ask(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]))?;
        ensure!(answer.responses[0].partitions.iter().all(|one| one.error_code == 0), "{answer:?}");
        Ok(())
    }

    /// For a topic that every broker has.
    pub fn move_leaders(&self, topic: &str, leaders: &[i32]) -> Result<()> {
        self.reassign(topic, &leaders.iter().map(|id| led_by(*id, 3)).collect::<Vec<_>>())?;
        wait_for("the new leaders", 60.0, || {
            self.client(1)?.ask(2, &ElectLeadersRequest::default().with_topic_partitions(None))?;
            Ok(self.partitions(topic)?.iter().map(|one| &one.leader_id.0).eq(leaders))
        })
    }

    /// Of every topic, in order.
    pub fn all_partitions(&self) -> Result<Vec<(String, MetadataResponsePartition)>> {
        let topics = self.client(1)?.ask(12, &MetadataRequest::default().with_topics(None))?.topics;
        let mut all = Vec::new();
        for topic in topics {
            let name = topic.name.context("no name")?.to_string();
            all.extend(topic.partitions.into_iter().map(|one| (name.clone(), one)));
        }
        all.sort_by_key(|(name, one)| (name.clone(), one.partition_index));
        Ok(all)
    }

    pub fn partitions(&self, topic: &str) -> Result<Vec<MetadataResponsePartition>> {
        let all = self.all_partitions()?.into_iter();
        Ok(all.filter(|(name, _)| name == topic).map(|(_, one)| one).collect())
    }

    pub fn is_in_sync(&self) -> Result<bool> {
        Ok(self
            .all_partitions()?
            .iter()
            .all(|(_, one)| one.isr_nodes.len() == one.replica_nodes.len()))
    }

    /// Goes up with each election of a controller.
    pub fn controller_epoch(&self) -> Result<i32> {
        let topic = TopicData::default()
            .with_topic_name(TopicName(text("__cluster_metadata")))
            .with_partitions(vec![PartitionData::default()]);
        let answer =
            self.client(1)?.ask(1, &DescribeQuorumRequest::default().with_topics(vec![topic]))?;
        Ok(answer.topics.first().context("no quorum")?.partitions[0].leader_epoch)
    }
}
