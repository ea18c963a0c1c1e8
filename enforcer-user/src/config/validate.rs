//! Checks the file's settings outside the class tree.

use enforcer_ebpf::maps::MAX_DESTINATIONS;

use super::file::{self, File};
use super::place::{Place, Problem};
use super::scalar::{List, Text};
use super::tree;
use crate::model::{
    Capacity, ClusterAccess, Direction, Listener, Mode, PerDirection, Policy, Rate, Role,
};

/// 1 Mbit/s. Less is far more likely a missing unit than a broker's link.
const MIN_CAPACITY: Rate = Rate(125_000);

pub fn policy(file: &File) -> Result<Policy, Problem> {
    let top = Place::default();
    let mode = match file.mode.as_ref().map(|mode| mode.0.as_str()) {
        None | Some("enforce") => Mode::Enforce,
        Some("observe") => Mode::Observe,
        Some(other) => {
            let message = format!("`mode` cannot be {other:?}: write `enforce` or `observe`");
            return Err(top.key("mode").problem(message));
        }
    };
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
        listeners: listeners(file)?,
        log_dirs: comma_separated(&file.log_dirs).map(Into::into).collect(),
        cluster: file.kafka.as_ref().map(cluster).transpose()?,
        classes: Vec::new(),
        top: Vec::new(),
    };
    tree::plant(&mut policy, file)?;
    if policy.destinations().len() > MAX_DESTINATIONS {
        return Err(top.key("classes").problem(format!(
            "more than {MAX_DESTINATIONS} networks are destinations: merge some"
        )));
    }
    Ok(policy)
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
    Ok(ClusterAccess { bootstrap, properties: kafka.properties.clone() })
}

/// Checks a setting of which only one value works in this version.
pub fn choice(
    parent: &Place,
    key: &str,
    value: Option<&Text>,
    supported: &str,
    others: &[&str],
) -> Result<(), Problem> {
    let message = match value.map(|text| text.0.as_str()) {
        None => return Ok(()),
        Some(value) if value == supported => return Ok(()),
        Some(value) if others.contains(&value) => {
            format!("`{key}: {value}` is not supported by this version")
        }
        Some(value) => format!("`{key}` cannot be {value:?}"),
    };
    Err(parent.key(key).problem(format!("{message}: write `{key}: {supported}`, or leave it out")))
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

fn capacity(file: &File, direction: Direction) -> Result<Capacity, Problem> {
    let place = Place::default().key("capacity");
    match file.capacity.get(direction).map(|rate| rate.0) {
        None => Err(place.problem("`capacity` needs one rate, or both `in` and `out`")),
        Some(rate) if rate < MIN_CAPACITY => Err(place.problem(format!(
            "a capacity of {rate} is below the least, 1 Mbit/s: give the link's speed with its unit, such as `10 Gbit/s`"
        ))),
        Some(rate) => Ok(Capacity(rate)),
    }
}

fn listeners(file: &File) -> Result<Vec<Listener>, Problem> {
    let place = Place::default().key("listeners");
    let mut ports = Vec::<Listener>::new();
    for (index, listener) in file.listeners.0.iter().enumerate() {
        let (file::Listener { port, role, tls }, place) = (&listener.0, place.item(index));
        let role = match role.as_ref().map(|role| role.0.as_str()) {
            None | Some("client") => Role::Client,
            Some("replication") => Role::Replication,
            Some("controller") => Role::Controller,
            Some(other) => {
                return Err(place.key("role").problem(format!(
                    "`role` cannot be {other:?}: write `client`, `replication` or `controller`"
                )));
            }
        };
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
