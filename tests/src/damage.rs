//! Each way in which someone can remove a part of what the enforcer installs.

use anyhow::Result;

use crate::bpf;
use crate::lab::{self, Lab};

#[derive(Clone, Copy, Debug)]
pub enum Damage {
    Command(&'static str),
    /// By its program's name.
    Link(&'static str),
    Pins,
}

impl Damage {
    /// The broker's interface has the index 2. The last two are leaves of `system/control`.
    pub const ALL: [Self; 11] = [
        Self::Command("ip link set kfe-in2 down"),
        Self::Command("ip link set kfe-back2 down"),
        Self::Command("ip link delete kfe-in2"),
        Self::Command("tc qdisc delete dev kfe-in2 root"),
        Self::Command("tc qdisc delete dev eth0 root"),
        Self::Link("ke_ingress"),
        Self::Link("ke_egress"),
        Self::Link("ke_return"),
        Self::Pins,
        Self::Command("tc qdisc delete dev eth0 parent 4b45:13"),
        Self::Command("tc class delete dev eth0 classid 4b45:12"),
    ];

    pub fn inflict(self, lab: &Lab) -> Result<()> {
        match self {
            Self::Command(line) => lab.broker.run(line).map(drop),
            Self::Link(program) => bpf::detach_link(&lab::pin(program)?),
            Self::Pins => Ok(std::fs::remove_dir_all(lab::pin("net")?)?),
        }
    }
}

/// How many HTB classes and qdiscs, devices, pins and loaded programs there are.
pub fn inventory(lab: &Lab) -> Result<[usize; 4]> {
    let lines = |command| lab.broker.run(command).map(|output| output.lines().count());
    let classes = lines("tc class show dev eth0")?
        + lines("tc class show dev kfe-in2")?
        + lines("tc qdisc show")?;
    let programs =
        aya::programs::loaded_programs().flatten().filter(|one| one.name().starts_with(b"ke_"));
    Ok([classes, lines("ip -oneline link")?, lab::pins().len(), programs.count()])
}
