//! Drives `clients/java`: Kafka's own producer, consumer and admin client, in one JVM.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Stdio};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::broker::{self, PASSWORD, PORT_SASL, PORT_V4};
use crate::clock::{Seconds, pass, wait_for};
use crate::lab::{BROKER_V4, Lab};
use crate::process::Process;
use crate::samples::{Sample, Samples};
use crate::security::Security;
use crate::setting;

pub struct Jvm {
    process: RefCell<(Process, BufReader<ChildStdout>)>,
    pub bootstrap: SocketAddr,
}

/// Clients that all do the same.
#[derive(Clone, Debug)]
pub struct Work {
    pub client_id: String,
    pub topic: String,
    pub clients: u32,
    pub kind: Kind,
    /// Those of Kafka's client that differ from its defaults.
    pub settings: Value,
    /// The clients connect, and then wait for [`Job::release`].
    pub is_held: bool,
}

impl Work {
    pub fn new(client_id: &str, topic: &str, clients: u32, kind: Kind) -> Self {
        Self {
            client_id: client_id.into(),
            topic: topic.into(),
            clients,
            kind,
            settings: json!({}),
            is_held: false,
        }
    }

    pub fn logged_in(self, user: &str) -> Self {
        let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
        let settings = json!({
            "bootstrap.servers": format!("{BROKER_V4}:{PORT_SASL}"),
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.jaas.config": format!("{module} required username=\"{user}\" password=\"{PASSWORD}\";"),
        });
        Self { settings, ..self }
    }

    pub fn with_plain_login(mut self) -> Self {
        if let Some(jaas) = self.settings["sasl.jaas.config"].as_str() {
            self.settings["sasl.jaas.config"] = jaas.replace("scram.Scram", "plain.Plain").into();
            self.settings["sasl.mechanism"] = "PLAIN".into();
        }
        self
    }

    pub fn secured(self, lab: &Lab, security: Security, user: &str) -> Self {
        let mut work = self.logged_in(user);
        work.settings["bootstrap.servers"] = format!("{BROKER_V4}:{}", security.port()).into();
        work.settings["security.protocol"] = security.protocol().into();
        for (store, file) in ["truststore", "keystore"].into_iter().zip(security.files(lab)) {
            if !file.is_empty() {
                work.settings[format!("ssl.{store}.type")] = "PEM".into();
                work.settings[format!("ssl.{store}.location")] = file.into();
            }
        }
        work
    }
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// 1 KiB records at this many bytes a second, each sent at once.
    Paced(f64),
    /// 10 KiB records in large batches, flat out: for ever, or this many from each client.
    Bulk(Option<u32>),
    /// The same, with 1 KiB records and the default settings.
    Plain(Option<u32>),
    /// The same for ever, to partitions of the client's choice.
    Spread,
    /// The same, to so many partitions in turn, as evenly spread keys would go.
    InTurn(u32),
    /// This many 1 KiB records, each after the one before is acknowledged.
    OneByOne(u32),
    /// Reads the topic from its start, in groups whose names begin with this.
    Consume(String),
}

pub const BULK_RECORD: u32 = 10_240;

/// A topic's settings, under which it keeps little more than one segment of so many MiB.
pub fn short_retention(mebibytes: u32) -> Value {
    json!({ "segment.bytes": mebibytes << 20, "retention.bytes": 1 })
}

fn give_way() -> std::io::Result<()> {
    // SAFETY: zeroes are valid parameters, and they outlive the call.
    match unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

impl Jvm {
    pub fn start(lab: &Lab, name: &str) -> Result<Self> {
        Self::tuned(lab, name, false, false)
    }

    /// One that `is_humble` runs only when a core has nothing else to do.
    pub fn tuned(lab: &Lab, name: &str, optimised: bool, is_humble: bool) -> Result<Self> {
        let class_path = format!("{}:{}", setting("LAB_JAVA_CLIENT")?, setting("LAB_KAFKA_4_4")?);
        let mut command = broker::java(&lab.clients, "768m", &class_path);
        // SAFETY: the closure makes one system call and nothing else.
        unsafe { command.pre_exec(move || if is_humble { give_way() } else { Ok(()) }) };
        command
            .args(optimised.then_some(broker::OPTIMISED))
            .arg(format!("-Djava.io.tmpdir={}", lab.path("").display()))
            .arg("lab.Load")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command, lab.path(&format!("{name}.log")))?;
        let answers = BufReader::new(process.child.stdout.take().context("no pipe")?);
        Ok(Self {
            process: RefCell::new((process, answers)),
            bootstrap: (BROKER_V4, PORT_V4).into(),
        })
    }

    fn ask<T: DeserializeOwned>(&self, verb: &str, name: &str, mut command: Value) -> Result<T> {
        (command["do"], command["name"]) = (verb.into(), name.into());
        let bootstrap = &mut command["settings"]["bootstrap.servers"];
        if bootstrap.is_null() {
            *bootstrap = self.bootstrap.to_string().into();
        }
        let (process, answers) = &mut *self.process.borrow_mut();
        writeln!(process.child.stdin.as_mut().context("no pipe")?, "{command}")?;
        let mut line = String::new();
        answers.read_line(&mut line)?;
        let answer: Result<T, String> =
            serde_json::from_str(&line).with_context(|| process.log())?;
        answer.map_err(|error| anyhow!("{verb} {name}: {error}"))
    }

    fn tell(&self, verb: &str, name: &str, command: Value) -> Result<()> {
        self.ask::<bool>(verb, name, command).map(drop)
    }

    /// Unless `retained`, a topic keeps a few MB, so that a flood does not fill the memory.
    pub fn create_topic(&self, name: &str, partitions: u32, retained: bool) -> Result<()> {
        let config = if retained { json!({}) } else { short_retention(4) };
        self.create_topic_with(name, partitions, config)
    }

    pub fn create_topic_with(&self, name: &str, partitions: u32, config: Value) -> Result<()> {
        self.tell("create", name, json!({ "partitions": partitions, "config": config }))
    }

    /// With one partition, on the broker of this number.
    pub fn create_topic_on(&self, name: &str, broker: u32) -> Result<()> {
        self.tell("create", name, json!({ "broker": broker, "config": short_retention(64) }))
    }

    pub fn delete_topic(&self, name: &str) -> Result<()> {
        self.tell("delete", name, json!({}))
    }

    /// Sets Kafka's own quota, in both directions.
    pub fn set_quota(&self, client_id: &str, bytes_per_second: f64) -> Result<()> {
        self.tell("quota", client_id, json!({ "rate": bytes_per_second }))
    }

    pub fn run(&self, work: &Work) -> Result<Job<'_>> {
        let (verb, mut command) = match &work.kind {
            Kind::Paced(rate) => (
                "produce",
                json!({ "size": 1024, "rate": *rate as u64, "settings": { "linger.ms": 0 } }),
            ),
            Kind::Bulk(records) => {
                let settings = json!({ "batch.size": 256 << 10, "buffer.memory": 4 << 20 });
                (
                    "produce",
                    json!({ "size": BULK_RECORD, "records": records, "settings": settings }),
                )
            }
            Kind::Plain(records) => ("produce", json!({ "size": 1024, "records": records })),
            Kind::Spread => ("produce", json!({ "size": 1024, "spread": true })),
            Kind::InTurn(partitions) => ("produce", json!({ "size": 1024, "inTurn": partitions })),
            Kind::OneByOne(records) => {
                ("produce", json!({ "size": 1024, "records": records, "oneByOne": true }))
            }
            Kind::Consume(group) => ("consume", json!({ "group": group })),
        };
        (command["topic"], command["clients"]) = (work.topic.as_str().into(), work.clients.into());
        command["held"] = work.is_held.into();
        command["settings"]["client.id"] = work.client_id.as_str().into();
        for (key, value) in work.settings.as_object().into_iter().flatten() {
            command["settings"][key] = value.clone();
        }
        let name = format!("{} {} {:?}", work.client_id, work.topic, work.kind);
        self.tell(verb, &name, command)?;
        let mut job = Job { jvm: self, name, samples: Samples::default(), state: State::default() };
        if work.is_held {
            wait_for("all clients to connect", 120.0, || {
                pass(0.1);
                job.update()?;
                Ok(job.state.waiting == work.clients)
            })?;
        }
        Ok(job)
    }
}

pub struct Job<'a> {
    jvm: &'a Jvm,
    name: String,
    /// As of the last [`Job::update`].
    pub samples: Samples,
    state: State,
}

#[derive(Default, Deserialize)]
struct State {
    started: u64,
    waiting: u32,
    samples: Vec<(u64, u32, u64, i64)>,
    errors: Vec<String>,
    failures: u64,
    rebalances: u64,
    throttle: u64,
    retries: u64,
    disconnects: u64,
    received: u64,
    finished: bool,
}

#[derive(Debug, Deserialize)]
pub struct ReadBack {
    pub acknowledged: u64,
    pub missing: u64,
}

impl Job<'_> {
    pub fn update(&mut self) -> Result<&Samples> {
        self.state = self.jvm.ask("report", &self.name, json!({}))?;
        let sample = |(at, client, bytes, latency)| Sample {
            at: at as f64 / 1e9,
            client,
            bytes,
            latency: latency as f64 / 1e9,
        };
        self.samples.0.extend(self.state.samples.drain(..).map(sample));
        Ok(&self.samples)
    }

    pub fn release(&self) -> Result<()> {
        self.jvm.tell("release", &self.name, json!({}))
    }

    pub fn started(&self) -> Seconds {
        self.state.started as f64 / 1e9
    }

    /// Bytes that the clients say they have read from their sockets, as of the last update.
    pub fn received(&self) -> u64 {
        self.state.received
    }

    pub fn failures(&self) -> u64 {
        self.state.failures
    }

    pub fn rebalances(&self) -> u64 {
        self.state.rebalances
    }

    /// The producers' `produce-throttle-time-avg`.
    pub fn throttle_millis(&self) -> u64 {
        self.state.throttle
    }

    pub fn wait_for_traffic(&mut self) -> Result<()> {
        wait_for(&format!("traffic of {}", self.name), 60.0, || Ok(!self.update()?.0.is_empty()))
    }

    pub fn wait_until_done(&mut self) -> Result<()> {
        wait_for(&format!("the end of {}", self.name), 180.0, || {
            self.update()?;
            Ok(self.state.finished)
        })
    }

    /// Errors, retries and lost connections, as of the last [`Job::update`].
    pub fn faults(&self) -> Vec<String> {
        let State { errors, retries, disconnects, .. } = &self.state;
        let counts = [(retries, "retries"), (disconnects, "disconnects")]
            .into_iter()
            .filter(|(count, _)| **count > 0);
        let faults = errors
            .iter()
            .take(3)
            .cloned()
            .chain(counts.map(|(count, what)| format!("{count} {what}")));
        faults.map(|fault| format!("{}: {fault}", self.name)).collect()
    }

    pub fn stop(&self) -> Result<()> {
        self.jvm.tell("stop", &self.name, json!({}))
    }

    /// For producers that have stopped.
    pub fn read_back(&self) -> Result<ReadBack> {
        self.jvm.ask("verify", &self.name, json!({}))
    }
}
