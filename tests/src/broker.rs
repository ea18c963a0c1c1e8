//! Apache Kafka in KRaft mode. The first broker is also the controller.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::clock::wait_for;
use crate::lab::{BROKER_V4, BROKER_V6, Lab};
use crate::namespace::Namespace;
use crate::process::Process;
use crate::storage;
use crate::{pki, setting};

pub const PORT_V4: u16 = 9092;
pub const PORT_SASL: u16 = 9094;
/// Needs a client certificate.
pub const PORT_TLS: u16 = 9095;
pub const PORT_V6: u16 = 9096;
pub const PORT_SASL_TLS: u16 = 9097;
pub const LOG_DIR: &str = "kafka-logs";

pub const USER: u32 = 4001;

/// Both may use PLAIN and SCRAM.
pub const USERS: [&str; 2] = ["etl", "pay"];
pub const PASSWORD: &str = "a-secret-that-must-not-leak";

/// For a broker that answers at once, and keeps little in memory.
pub const FRUGAL: &str = "group.initial.rebalance.delay.ms=0
    log.retention.check.interval.ms=500
    log.initial.task.delay.ms=0
    log.segment.delete.delay.ms=250
    log.index.size.max.bytes=1048576
    log.cleaner.dedupe.buffer.size=2097152\n";

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// `4.4` or `3.9`.
    pub version: &'static str,
    /// The second broker has the first's ports plus 100.
    pub node: u16,
    /// Adds the TLS listeners, with the certificates of [`pki::make`].
    pub tls: bool,
    /// Loads the agent at the start, and runs the broker as [`USER`].
    pub agent: bool,
    /// A method of Kafka's that gets another name.
    pub disguised: Option<&'static str>,
    /// Compiles as a production JVM does, which takes a minute to settle.
    pub optimised: bool,
    /// Collects garbage as Kafka's start script has it, in short pauses and with no work in between.
    pub stock_collector: bool,
    /// Turns the agent's hooks off in every even tenth of a second.
    pub flickering: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            version: "4.4",
            node: 1,
            tls: false,
            agent: false,
            disguised: None,
            optimised: false,
            stock_collector: false,
            flickering: false,
        }
    }
}

/// Only this compiler uses the processor's instructions for TLS.
pub const OPTIMISED: &str = "-XX:TieredStopAtLevel=4";

const STOCK_COLLECTOR: [&str; 4] = [
    "-XX:-UseZGC",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
];

pub struct Broker(Process);

/// Collector pauses and the first touch of fresh memory would swamp the latencies measured.
pub fn java(namespace: &Namespace, heap: &str, class_path: &str) -> Command {
    with_settings(namespace.command("java"), heap, class_path)
}

fn with_settings(mut java: Command, heap: &str, class_path: &str) -> Command {
    java.args([
        "-XX:+UseZGC",
        "-XX:+AlwaysPreTouch",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
    ])
    .args([format!("-Xms{heap}"), format!("-Xmx{heap}")])
    .args([
        "-XX:+ExitOnOutOfMemoryError",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        class_path,
    ]);
    java
}

impl Setup {
    fn port(&self, first_brokers: u16) -> u16 {
        first_brokers + 100 * (self.node - 1)
    }

    fn java(&self, lab: &Lab, heap: &str, class_path: &str) -> Command {
        if !self.agent {
            return java(&lab.broker, heap, class_path);
        }
        // The jars may be in a home that others cannot enter.
        let mut command = lab.broker.command("setpriv");
        command.args([format!("--reuid={USER}"), format!("--regid={USER}")]);
        command.args(["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]);
        command.args(["--clear-groups", "--pdeathsig=keep", "java"]);
        with_settings(command, heap, class_path)
    }

    fn class_path(&self, lab: &Lab) -> Result<String> {
        let jars = setting(&format!("LAB_KAFKA_{}", self.version.replace('.', "_")))?;
        if self.flickering {
            return Ok(format!("{}:{jars}", setting("LAB_JAVA_CLIENT")?));
        }
        let Some(method) = self.disguised else { return Ok(jars) };
        let changed = lab.path("disguised").display().to_string();
        let mut disguise =
            java(&lab.broker, "128m", &format!("{}:{jars}", setting("LAB_JAVA_CLIENT")?));
        ensure!(
            disguise.args(["lab.Disguise", method, &changed]).status()?.success(),
            "cannot rename {method}"
        );
        Ok(format!("{changed}:{jars}"))
    }

    fn properties(&self, lab: &Lab) -> String {
        let is_first = self.node == 1;
        let mut listeners = vec![
            format!("V4://{BROKER_V4}:{}", self.port(PORT_V4)),
            format!("V6://[{BROKER_V6}]:{}", self.port(PORT_V6)),
            format!("SASL://{BROKER_V4}:{}", self.port(PORT_SASL)),
        ];
        listeners.extend(is_first.then(|| "CONTROLLER://127.0.0.1:9093".into()));
        let users = USERS.map(|user| format!("user_{user}=\"{PASSWORD}\"")).join(" ");
        let mut text = format!(
            "process.roles=broker{}
             node.id={}
             controller.quorum.voters=1@127.0.0.1:9093
             controller.listener.names=CONTROLLER
             inter.broker.listener.name=V4
             listener.security.protocol.map=V4:PLAINTEXT,V6:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SSL,SASLTLS:SASL_SSL
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
             log.dirs={}
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             share.coordinator.state.topic.replication.factor=1
             share.coordinator.state.topic.min.isr=1
             share.coordinator.state.topic.num.partitions=1
             {FRUGAL}",
            if is_first { ",controller" } else { "" },
            self.node,
            lab.path(if is_first { LOG_DIR } else { "other-logs" }).display(),
        );
        for listener in ["sasl", "sasltls"] {
            let module = "sasl.jaas.config=org.apache.kafka.common.security";
            text += &format!(
                "listener.name.{listener}.plain.{module}.plain.PlainLoginModule required {users};\n"
            );
            for bits in [256, 512] {
                text += &format!(
                    "listener.name.{listener}.scram-sha-{bits}.{module}.scram.ScramLoginModule required;\n"
                );
            }
        }
        if self.tls {
            listeners.push(format!("TLS://{BROKER_V4}:{}", self.port(PORT_TLS)));
            listeners.push(format!("SASLTLS://{BROKER_V4}:{}", self.port(PORT_SASL_TLS)));
            text += "listener.name.tls.ssl.client.auth=required\n";
            text += &(pki::key_store(lab, "broker", "PKCS12") + &pki::trust_store(lab, "PKCS12"));
        }
        text + "listeners=" + &listeners.join(",")
    }
}

impl Broker {
    /// Starts on the broker's earlier files, if there are any.
    pub fn start(lab: &Lab, setup: Setup) -> Result<Self> {
        Self::start_with(lab, setup, "")
    }

    /// The `properties` take the place of the usual ones.
    pub fn start_with(lab: &Lab, setup: Setup, properties: &str) -> Result<Self> {
        let mut broker =
            Self::spawn(lab, setup, &format!("{}\n{properties}", setup.properties(lab)))?;
        let tls = [PORT_TLS, PORT_SASL_TLS].into_iter().filter(|_| setup.tls);
        for port in tls.chain([PORT_V4, PORT_SASL]) {
            broker.await_listener(lab, (BROKER_V4, setup.port(port)).into())?;
        }
        Ok(broker)
    }

    /// Does not wait for it.
    pub fn spawn(lab: &Lab, setup: Setup, properties: &str) -> Result<Self> {
        let jars = setup.class_path(lab)?;
        let file = lab.path(&format!("server-{}.properties", setup.node));
        std::fs::write(&file, properties)?;
        storage::prepare(setup, properties, || Self::format(lab, setup, &jars, &file))?;

        let mut command = setup.java(lab, "1g", &jars);
        command.args(setup.optimised.then_some(OPTIMISED));
        command.args(STOCK_COLLECTOR.into_iter().filter(|_| setup.stock_collector));
        if setup.agent {
            command.arg(format!(
                "-javaagent:{}={}",
                setting("LAB_AGENT")?,
                lab.path("state").display()
            ));
        }
        let log = lab.path(&format!("kafka-{}.log", setup.node));
        command.arg(if setup.flickering { "lab.Flicker" } else { "kafka.Kafka" });
        Process::spawn(command.arg(&file).stdout(Stdio::null()), log).map(Self)
    }

    fn format(lab: &Lab, setup: Setup, jars: &str, file: &Path) -> Result<()> {
        let mut format = setup.java(lab, "128m", jars);
        format
            .args([
                "kafka.tools.StorageTool",
                "format",
                "--ignore-formatted",
                "-t",
                "a2Fma2EtZW5mb3JjZXItMQ",
                "-c",
            ])
            .arg(file);
        for (user, bits) in USERS.iter().flat_map(|user| [(user, 256), (user, 512)]) {
            format.args([
                "--add-scram",
                &format!("SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]"),
            ]);
        }
        let formatted = format.output()?;
        ensure!(
            formatted.status.success(),
            "cannot format Kafka's storage: {}",
            String::from_utf8_lossy(&formatted.stderr)
        );
        Ok(())
    }

    pub fn await_listener(&mut self, lab: &Lab, address: SocketAddr) -> Result<()> {
        wait_for("Kafka to listen", 90.0, || {
            self.0.ensure_running()?;
            lab.broker.enter(|| Ok(TcpStream::connect(address).is_ok()))
        })
    }

    pub fn is_running(&mut self) -> bool {
        self.0.ensure_running().is_ok()
    }

    pub fn pid(&self) -> u32 {
        self.0.child.id()
    }

    pub fn log(&self) -> String {
        self.0.log()
    }

    /// What the objects of a package's classes take, after a collection.
    pub fn live_bytes_of(&self, package: &str) -> Result<u64> {
        let output =
            Command::new("jcmd").args([&self.pid().to_string(), "GC.class_histogram"]).output()?;
        ensure!(output.status.success(), "jcmd failed: {output:?}");
        let bytes = |line: &str| line.split_whitespace().nth(2)?.parse::<u64>().ok();
        Ok(String::from_utf8(output.stdout)?
            .lines()
            .filter(|line| line.contains(package))
            .filter_map(bytes)
            .sum())
    }
}

/// A killed JVM leaves the socket behind that it opens to be attached to.
impl Drop for Broker {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(format!("/tmp/.java_pid{}", self.pid()));
    }
}
