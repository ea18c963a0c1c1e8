//! What can stand on the broker's interface while its cost is measured. None of it holds anything back.

use anyhow::Result;

use crate::broker::PORT_V4;
use crate::enforcer::Enforcer;
use crate::lab::Lab;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shaper {
    Bare,
    /// As a guide to `tc` would have it: a class for Kafka's port and one for the rest, behind an ifb
    /// device for incoming packets.
    PlainHtb,
    Enforcer,
    /// The enforcer, with a limit that is never reached. So its class's packets all take the queue.
    Limiting,
}

impl Shaper {
    pub const ALL: [Self; 4] = [Self::Bare, Self::PlainHtb, Self::Enforcer, Self::Limiting];

    pub fn name(self) -> &'static str {
        ["bare interface", "plain HTB", "enforcer", "enforcer, under a limit"][self as usize]
    }

    /// Runs `work` with this in place. The enforcer has a class for the topic `orders`, after `others`.
    pub fn during<T>(self, lab: &Lab, others: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self {
            Self::Bare => work(),
            Self::PlainHtb => {
                batch(lab, "ip", "link add ifb9 up type ifb\nlink set ifb9 txqueuelen 1000")?;
                let redirect = "qdisc add dev eth0 ingress
                    filter add dev eth0 ingress u32 match u32 0 0 action mirred egress redirect dev ifb9\n";
                batch(
                    lab,
                    "tc",
                    &(htb(lab, "eth0", "sport") + &htb(lab, "ifb9", "dport") + redirect),
                )?;
                let result = work()?;
                batch(lab, "tc", "qdisc del dev eth0 ingress\nqdisc del dev eth0 root")?;
                batch(lab, "ip", "link del ifb9").map(|()| result)
            }
            Self::Enforcer | Self::Limiting => {
                let class = |name: &str, rest: &str| {
                    format!(
                        "\n  - {{ name: {name}, match: {{ topic: '{name}*' }}, reservation: 1 MB/s{rest} }}"
                    )
                };
                let limit = if self == Self::Limiting { ", limit: 95%" } else { "" };
                let others: String = (0..others).map(|n| class(&format!("c{n}-"), "")).collect();
                let enforcer = Enforcer::start(lab, &(others + &class("orders", limit)))?;
                let result = work()?;
                enforcer.stop().map(|()| result)
            }
        }
    }
}

fn htb(lab: &Lab, device: &str, port: &str) -> String {
    let rate = |part| format!("{}mbit", lab.link.megabits / part);
    let terms = format!("ceil {} burst 16m cburst 16m quantum 200000", rate(1));
    format!(
        "qdisc add dev {device} root handle 1: htb default 3
        class add dev {device} parent 1: classid 1:1 htb rate {all} {terms}
        class add dev {device} parent 1:1 classid 1:2 htb rate {half} {terms}
        class add dev {device} parent 1:1 classid 1:3 htb rate {half} {terms}
        filter add dev {device} parent 1: protocol ip u32 match ip {port} {PORT_V4} 0xffff flowid 1:2\n",
        all = rate(1),
        half = rate(2)
    )
}

fn batch(lab: &Lab, program: &str, lines: &str) -> Result<()> {
    let file = lab.path("batch");
    std::fs::write(&file, format!("{}\n", lines.trim_end()))?;
    lab.broker.run(&format!("{program} -batch {}", file.display())).map(drop)
}
