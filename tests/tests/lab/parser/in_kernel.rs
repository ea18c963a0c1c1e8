//! The real programs, given packets through `BPF_PROG_TEST_RUN`.

use std::time::Duration;

use anyhow::{Result, ensure};
use aya::programs::{TestRun, TestRunOptions};
use enforcer_ebpf::packet::{Segment, Seq};
use enforcer_user::config;
use enforcer_user::engine::Engine;
use enforcer_user::kernel::{Events, Maps, Programs};
use enforcer_user::model::{Mutation, Name, Observation, Subject, TopicRef};
use tokio::runtime::Runtime;
use uuid::Uuid;

use enforcer_lab::parsing::messages::Learnt;
use enforcer_lab::parsing::script::{FIRST_SEQ, Script};

const PORT: u16 = 9092;
const TLS_PORT: u16 = 9093;
/// A test run takes no more than a page.
pub const MAX_PAYLOAD: usize = 3000;

pub struct Kernel {
    pub programs: Programs,
    events: Events,
    _maps: Maps,
    _runtime: Runtime,
    /// Also the latest connection's address.
    pub connections: u32,
    port: u16,
}

impl Kernel {
    pub fn load() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (programs, mut maps, events, _) = runtime.block_on(async { Programs::load(None) })?;
        let policy =
            config::parse(&format!("{{ interface: e, capacity: 1 GB/s, listeners: [{PORT}, {{ port: {TLS_PORT}, tls: true }}] }}"))
                .unwrap()
                .policy;
        let engine = Engine::new(policy.into());
        maps.seat(&engine.plan())?;
        maps.publish(engine.policy(), &engine.plan())?;
        Ok(Self { programs, events, _maps: maps, _runtime: runtime, connections: 0, port: PORT })
    }

    /// Plays `script` on a new connection, over IPv4 and IPv6 in turn.
    pub fn run(&mut self, script: &Script) -> Result<Learnt> {
        self.connections += 1;
        self.port = if script.is_tls { TLS_PORT } else { PORT };
        if script.from_start {
            self.send(false, FIRST_SEQ.plus(u32::MAX), Segment::SYN | Segment::ACK, &[])?;
        }
        let mut observations = Vec::new();
        for packet in &script.packets {
            self.send(packet.incoming, packet.seq, Segment::ACK, &packet.payload)?;
            observations.extend(self.events.take_ready());
        }
        observations.extend(self.events.collect_silent(Duration::ZERO));
        let mut learnt = Learnt::new();
        for (line, bytes) in observations.into_iter().flat_map(describe) {
            *learnt.entry(line).or_default() += bytes;
        }
        Ok(learnt)
    }

    fn send(&mut self, incoming: bool, seq: Seq, flags: u16, payload: &[u8]) -> Result<()> {
        let ordered = |peer: &[u8], local: &[u8]| {
            if incoming { [peer, local].concat() } else { [local, peer].concat() }
        };
        let (peer, tcp_len) = (self.connections.to_be_bytes(), 20 + payload.len() as u16);
        let ip = if self.connections.is_multiple_of(2) {
            let fields = [
                &[8, 0, 0x45, 0][..],
                &(20 + tcp_len).to_be_bytes(),
                &[0, 0, 0x40, 0, 64, 6, 0, 0],
            ];
            [fields.concat(), ordered(&peer, &[10, 0, 0, 1])].concat()
        } else {
            let fields = [&[0x86, 0xdd, 0x60, 0, 0, 0][..], &tcp_len.to_be_bytes(), &[6, 64]];
            [fields.concat(), ordered(&peer.repeat(4), &[0xfd; 16])].concat()
        };
        let ports = ordered(&[0x80, 0], &self.port.to_be_bytes());
        let tcp = [
            &ports[..],
            &seq.0.to_be_bytes(),
            &FIRST_SEQ.0.to_be_bytes(),
            &[0x50, flags as u8],
            &[0; 6],
        ]
        .concat();
        let packet = [&[0; 12][..], &ip, &tcp, payload].concat();

        let mut after = vec![0; packet.len()];
        let options = TestRunOptions {
            data_in: Some(&packet),
            data_out: Some(&mut after),
            ..TestRunOptions::new()
        };
        let result = self
            .programs
            .get(if incoming { "ke_ingress" } else { "ke_egress" })?
            .test_run(options)?;
        // A connection's first Fetch is made small, which takes four bytes and the checksum's two.
        let changed = after.iter().zip(&packet).filter(|(after, before)| after != before).count();
        ensure!(
            result.return_value as i32 == -1 && changed <= if incoming { 6 } else { 0 },
            "the packet was not passed on as it came"
        );
        Ok(())
    }
}

fn describe(observation: Observation) -> Vec<(String, u64)> {
    let label = |Subject { topic, partition }| {
        let topic = match topic {
            TopicRef::Name(name) => name.raw().to_owned(),
            TopicRef::Id(id) => Uuid::from_bytes(id.0).to_string(),
        };
        partition.map_or(topic.clone(), |partition| format!("{topic} {partition}"))
    };
    let line = |what: &str, value: Option<String>| Some((format!("{what} {}", value?), 0));
    let raw = |name: Option<Name>| Some(name?.raw().to_owned());
    let lines = match observation {
        Observation::Connection(_, state) => {
            let identity = state.identity;
            [
                ("client", identity.client_id),
                ("user", identity.user),
                ("software", identity.software),
                ("sni", identity.sni),
            ]
            .map(|(what, name)| line(what, raw(name)))
            .to_vec()
        }
        Observation::Partition { direction, subject, progress, .. } => vec![
            Some((format!("{direction} {}", label(subject)), progress.bytes.0)),
            line("offset", progress.offset.map(|offset| offset.to_string())),
            line("watermark", progress.watermark.map(|watermark| watermark.to_string())),
        ],
        Observation::Group { group, subject: None, .. } => vec![line("group", raw(Some(group)))],
        Observation::Group { group, subject, .. } => {
            vec![line(&format!("group {}", group.raw()), subject.map(label))]
        }
        Observation::TopicName { id, name, .. } => {
            vec![line(&format!("name {}", Uuid::from_bytes(id.0)), raw(Some(name)))]
        }
        Observation::Mutation { topic, mutation, .. } => {
            let (verb, partition) = if let Mutation::AtLeast(size) = mutation {
                ("size", Some(size))
            } else {
                ("delete", None)
            };
            vec![line(verb, Some(label(Subject { topic, partition })))]
        }
        Observation::TopicSizes(_)
        | Observation::Members(_)
        | Observation::Brokers(_)
        | Observation::Surge => {
            unreachable!("no parser tells of that")
        }
    };
    lines.into_iter().flatten().collect()
}
