//! What `doctor` finds.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Listener, Rate, TlsStatus};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    Passed,
    /// With the cause, and the fix after a colon if one is known.
    Failed(String),
    /// For want of privileges.
    Untried,
}

#[derive(Clone, Debug)]
pub struct MachineFacts {
    pub privileges: Probe,
    pub kernel: Probe,
    pub pinning: Probe,
}

#[derive(Clone, Debug, Default)]
pub struct InterfaceFacts {
    pub is_up: bool,
    pub speed: Option<Rate>,
    /// The bond or bridge that it is part of.
    pub master: Option<String>,
    /// Whether a daemon runs on it, and whether one has installed anything.
    pub is_claimed: bool,
    pub is_installed: bool,
    pub foreign_qdisc: Option<String>,
    /// Other tc programs that run before ours.
    pub programs_ahead: usize,
    /// By device: how many clients' connections take it instead, and one of their addresses.
    pub bypasses: BTreeMap<String, (usize, IpAddr)>,
}

/// What a port says to a Kafka request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greeting {
    NotListening,
    Kafka,
    Tls,
    Other,
}

#[derive(Clone, Debug)]
pub struct Checkup {
    pub machine: MachineFacts,
    /// Whether a daemon answers in the state directory.
    pub daemon_answers: bool,
    pub interface: Result<InterfaceFacts, String>,
    /// Whether the group, the user, the log directories and the credentials that the file names can be used.
    pub references: Probe,
    pub listeners: Vec<(Listener, Greeting)>,
    /// As the daemon sees them, if one can be asked.
    pub tls: Vec<TlsStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    pub severity: Severity,
    pub finding: String,
    pub fix: Option<String>,
}
