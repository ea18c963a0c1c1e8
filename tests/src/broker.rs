//! Apache Kafka in KRaft mode, as one process that is both broker and controller.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::clock::wait_for;
use crate::lab::{BROKER_V4, BROKER_V6, Lab};
use crate::namespace::Namespace;
use crate::process::Process;
use crate::setting;

pub const PORT_V4: u16 = 9092;
pub const PORT_V6: u16 = 9096;
pub const LOG_DIR: &str = "kafka-logs";

pub struct Broker(#[expect(dead_code, reason = "dropping it stops the broker")] Process);

/// Collector pauses and the first touch of fresh memory would swamp the latencies measured.
pub fn java(namespace: &Namespace, heap: &str, class_path: &str) -> Command {
    let mut java = namespace.command("java");
    java.args([
        "-XX:+UseZGC",
        "-XX:+AlwaysPreTouch",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
    ])
    .args([format!("-Xms{heap}"), format!("-Xmx{heap}")])
    .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path]);
    java
}

impl Broker {
    pub fn start(lab: &Lab) -> Result<Self> {
        let (jars, file) = (setting("LAB_KAFKA")?, lab.path("server.properties"));
        let properties = format!(
            "process.roles=broker,controller
             node.id=1
             controller.quorum.voters=1@127.0.0.1:9093
             controller.listener.names=CONTROLLER
             inter.broker.listener.name=V4
             listeners=V4://{BROKER_V4}:{PORT_V4},V6://[{BROKER_V6}]:{PORT_V6},CONTROLLER://127.0.0.1:9093
             listener.security.protocol.map=V4:PLAINTEXT,V6:PLAINTEXT,CONTROLLER:PLAINTEXT
             log.dirs={}
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             group.initial.rebalance.delay.ms=0
             log.retention.check.interval.ms=500
             log.initial.task.delay.ms=0
             log.segment.delete.delay.ms=0
             log.index.size.max.bytes=1048576
             log.cleaner.dedupe.buffer.size=2097152",
            lab.path(LOG_DIR).display()
        );
        std::fs::write(&file, properties)?;
        let format = ["kafka.tools.StorageTool", "format", "-t", "a2Fma2EtZW5mb3JjZXItMQ", "-c"];
        let formatted = java(&lab.broker, "128m", &jars).args(format).arg(&file).output()?;
        ensure!(
            formatted.status.success(),
            "cannot format Kafka's storage: {}",
            String::from_utf8_lossy(&formatted.stderr)
        );

        let mut command = java(&lab.broker, "1g", &jars);
        let mut process = Process::spawn(
            command.arg("kafka.Kafka").arg(&file).stdout(Stdio::null()),
            lab.path("kafka.log"),
        )?;
        wait_for("Kafka to listen", 90.0, || {
            process.ensure_running()?;
            lab.broker.enter(|| Ok(TcpStream::connect((BROKER_V4, PORT_V4)).is_ok()))
        })?;
        Ok(Self(process))
    }
}
