//! Checks the file's settings outside the class tree.

use std::net::SocketAddr;

use enforcer_ebpf::maps::{MAX_DESTINATIONS, MAX_PEERS};
use ipnet::IpNet;

use super::file::{self, File};
use super::place::{Place, Problem};
use super::rate::Speed;
use super::scalar::{List, Text};
use super::{SpeedOf, protect, rules, tree};
use crate::model::{
    Capacity, ClusterAccess, Direction, Listener, Mode, PerDirection, Policy, Rate, Role, Scope,
    is_topic_name,
};

/// 1 Mbit/s. Less is far more likely a missing unit than a broker's link.
const MIN_CAPACITY: Rate = Rate(125_000);

const USAGE_TOPIC: &str = "__kafka_enforcer_usage";

const MODES: [(&str, Mode); 2] = [("enforce", Mode::Enforce), ("observe", Mode::Observe)];
const ROLES: [(&str, Role); 3] = [
    ("client", Role::Client),
    ("replication", Role::Replication),
    ("controller", Role::Controller),
];

pub fn policy(file: &File) -> Result<Policy, Problem> {
    let top = Place::default();
    let mode =
        file.mode.as_ref().map_or(Ok(Mode::Enforce), |word| top.choice("mode", &word.0, &MODES))?;
    let mut policy = Policy {
        interface: interface(&file.interface.0).map_err(|why| top.key("interface").problem(why))?,
        mode,
        socket_group: file.socket_group.as_ref().map(|group| group.0.clone()),
        broker_user: file.broker_user.as_ref().map(|user| user.0.clone()),
        capacity: PerDirection {
            produce: capacity(file, Direction::Produce)?,
            fetch: capacity(file, Direction::Fetch)?,
        },
        dscp: file.dscp.is_some_and(|dscp| dscp.0),
        metrics: file.metrics.as_ref().map(metrics).transpose()?,
        protect: protect::protection(file)?,
        listeners: listeners(file)?,
        log_dirs: comma_separated(&file.log_dirs).map(Into::into).collect(),
        cluster: file.kafka.as_ref().map(cluster).transpose()?,
        peers: peers(&file.peers)?,
        replication_factor: file.replication_factor.map(|factor| factor.0.0 as u32),
        classes: Vec::new(),
        top: Vec::new(),
    };
    if let Some(port) =
        policy.metrics.map(|at| at.port()).filter(|port| policy.listener(*port).is_some())
    {
        return Err(top
            .key("metrics")
            .problem(format!("port {port} is the broker's: take another, such as 9469")));
    }
    tree::plant(&mut policy, file)?;
    protect::check_gates(&policy)?;
    let is_split = policy.classes.iter().any(|class| class.scope == Scope::Cluster);
    if let Some(cluster) = policy.cluster.as_mut().filter(|_| is_split) {
        cluster.usage_topic.get_or_insert_with(|| USAGE_TOPIC.into());
    }
    if policy.destinations().len() > MAX_DESTINATIONS {
        return Err(top.key("classes").problem(format!(
            "more than {MAX_DESTINATIONS} networks are destinations: merge some"
        )));
    }
    Ok(policy)
}

/// Other machines can reach it only if the file says so.
fn metrics(written: &Text) -> Result<SocketAddr, Problem> {
    let text = written.0.trim();
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| ([127, 0, 0, 1], port).into()).or_else(|_| text.parse());
    address.ok().filter(|at: &SocketAddr| at.port() != 0).ok_or_else(|| {
        Place::default().key("metrics").problem(format!(
            "{text:?} is not an address and a port: write 127.0.0.1:9469 for this machine alone, or 0.0.0.0:9469 for all"
        ))
    })
}

/// Kafka's own settings list things this way, and users copy them.
fn comma_separated(list: &List<Text>) -> impl Iterator<Item = &str> {
    list.0.iter().flat_map(|text| text.0.split(',')).map(str::trim)
}

fn cluster(kafka: &file::Kafka) -> Result<ClusterAccess, Problem> {
    let place = Place::default().key("kafka");
    let bootstrap: Vec<_> = comma_separated(&kafka.bootstrap).map(str::to_owned).collect();
    let has_port = |server: &str| {
        server
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.contains('/') && port.parse::<u16>().is_ok())
    };
    if let Some(server) = bootstrap.iter().find(|server| !has_port(server)) {
        return Err(place
            .key("bootstrap")
            .problem(format!("{server:?} is not a host and a port, such as localhost:9092")));
    }
    if bootstrap.is_empty() && kafka.properties.is_none() {
        return Err(place.problem("`kafka` names no broker: add `bootstrap: localhost:9092`"));
    }
    let usage_topic = kafka.usage_topic.as_ref().map(|name| name.0.clone());
    if let Some(name) = usage_topic.as_ref().filter(|name| !is_topic_name(name)) {
        return Err(place.key("usage_topic").problem(format!(
            "{name:?} cannot be a topic's name: use letters, digits, `.`, `_` and `-`, as in {USAGE_TOPIC}"
        )));
    }
    Ok(ClusterAccess { bootstrap, properties: kafka.properties.clone(), usage_topic })
}

fn peers(written: &List<Text>) -> Result<Vec<IpNet>, Problem> {
    let place = Place::default().key("peers");
    let peers = comma_separated(written).map(rules::network).collect::<Result<Vec<_>, _>>();
    let peers = peers.map_err(|why| {
        place.problem(format!(
            "{why}: give it without a port, or set `kafka` to find brokers by name"
        ))
    })?;
    // The rest are for those that the cluster names.
    if peers.len() > MAX_PEERS / 2 {
        return Err(place.problem(format!("there are over {}: give their networks", MAX_PEERS / 2)));
    }
    Ok(peers)
}

fn interface(name: &str) -> Result<String, String> {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || c == '/' || c == ':';
    if name.is_empty() || name.len() > 15 || name.contains(is_odd) {
        return Err(format!(
            "{name:?} cannot be an interface's name: use one that `ip link` shows"
        ));
    }
    Ok(name.to_owned())
}

pub fn fill_in_speed(file: &mut File, speed_of: SpeedOf) {
    for direction in Direction::BOTH {
        if file.capacity.get(direction) == Some(Speed::Auto)
            && let Some(rate) = speed_of(&file.interface.0)
        {
            file.capacity =
                file::Both::with(Some(&file.capacity), Some(direction), Some(Speed::Rate(rate)));
        }
    }
}

fn capacity(file: &File, direction: Direction) -> Result<Capacity, Problem> {
    let place = Place::default().key("capacity");
    match file.capacity.get(direction) {
        None => Err(place.problem("`capacity` needs one rate, or both `in` and `out`")),
        Some(Speed::Auto) => Err(place.problem(format!(
            "`capacity` is `auto`, but no driver here tells a speed for {}: write what the link sustains, such as `10 Gbit/s`",
            file.interface.0
        ))),
        Some(Speed::Rate(rate)) if rate < MIN_CAPACITY => Err(place.problem(format!(
            "a capacity of {rate} is below the least, 1 Mbit/s: give the link's speed with its unit, such as `10 Gbit/s`"
        ))),
        Some(Speed::Rate(rate)) => Ok(Capacity(rate)),
    }
}

fn listeners(file: &File) -> Result<Vec<Listener>, Problem> {
    let place = Place::default().key("listeners");
    let mut ports = Vec::<Listener>::new();
    for (index, listener) in file.listeners.0.iter().enumerate() {
        let (file::Listener { port, role, tls }, place) = (&listener.0, place.item(index));
        let role =
            role.as_ref().map_or(Ok(Role::Client), |word| place.choice("role", &word.0, &ROLES))?;
        let port = port.0.0 as u16;
        if ports.iter().any(|known| known.port == port) {
            return Err(place.problem(format!("port {port} is listed twice: remove one")));
        }
        ports.push(Listener { port, role, tls: tls.is_some_and(|tls| tls.0) });
    }
    if ports.is_empty() {
        return Err(place.problem(
            "`listeners` is empty: list the broker's client ports, such as `- port: 9092`",
        ));
    }
    Ok(ports)
}
