//! The five client libraries at their default settings, behind one interface.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use enforcer_user::model::Direction;

use crate::broker::PASSWORD;
use crate::java::{Job, Jvm, Kind, Work};
use crate::lab::{BROKER_V4, Lab};
use crate::process::Process;
use crate::security::Security;
use crate::setting;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Java,
    Librdkafka,
    FranzGo,
    Sarama,
    KafkaJs,
}

impl Library {
    pub const ALL: [Self; 5] =
        [Self::Java, Self::Librdkafka, Self::FranzGo, Self::Sarama, Self::KafkaJs];

    pub fn name(self) -> &'static str {
        ["Java", "librdkafka", "franz-go", "sarama", "kafkajs"][self as usize]
    }

    /// Its default, except for Java's, which would give the group away.
    pub fn client_id(self) -> &'static str {
        ["java", "rdkafka", "kgo", "sarama", "kafkajs"][self as usize]
    }
}

/// One client that logs in as `etl`, and goes flat out.
pub struct Task<'a> {
    pub library: Library,
    pub direction: Direction,
    pub topic: &'a str,
    pub group: &'a str,
    pub security: Security,
}

/// What a client has told its application so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Of values, delivered or received.
    pub bytes: u64,
    /// Records that failed, or a consumer's errors.
    pub errors: u64,
    /// One, for a consumer that has never rebalanced.
    pub assignments: u64,
}

pub enum Client<'a> {
    Java(Job<'a>),
    Other(Process, PathBuf),
}

impl<'a> Client<'a> {
    pub fn start(lab: &Lab, jvm: &'a Jvm, task: &Task) -> Result<Self> {
        let Task { library, direction, topic, group, security } = *task;
        let [program, first] = match library {
            Library::Java => {
                let kind = match direction {
                    Direction::Produce => Kind::Spread,
                    Direction::Fetch => Kind::Consume(group.into()),
                };
                let work =
                    Work::new(library.client_id(), topic, 1, kind).secured(lab, security, "etl");
                return Ok(Self::Java(jvm.run(&work)?));
            }
            Library::Librdkafka => [
                setting("LAB_PYTHON")?,
                concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python/client.py").into(),
            ],
            Library::FranzGo | Library::Sarama => {
                [setting("LAB_GO_CLIENT")?, library.name().into()]
            }
            Library::KafkaJs => ["node".into(), setting("LAB_NODE_CLIENT")?],
        };
        let file = |extension| {
            lab.path(&format!("{}-{direction}-{security:?}.{extension}", library.name()))
        };
        let mut command = lab.clients.command(program);
        command
            .args([
                &first,
                &direction.to_string(),
                &format!("{BROKER_V4}:{}", security.port()),
                topic,
                group,
                "etl",
                PASSWORD,
            ])
            .args(security.files(lab))
            .stdout(File::create(file("counts"))?);
        Ok(Self::Other(Process::spawn(&mut command, file("log"))?, file("counts")))
    }

    pub fn counts(&mut self) -> Result<Counts> {
        match self {
            Self::Java(job) => {
                let bytes = job.update()?.0.iter().map(|sample| sample.bytes).sum();
                Ok(Counts { bytes, errors: job.failures(), assignments: job.rebalances() })
            }
            Self::Other(process, file) => {
                process.ensure_running()?;
                let counts = |line: &str| {
                    let numbers = line.strip_suffix('\n')?.split(' ').map(|word| word.parse().ok());
                    let [bytes, errors, assignments] = numbers.collect::<Option<Vec<_>>>()?[..]
                    else {
                        return None;
                    };
                    Some(Counts { bytes, errors, assignments })
                };
                let text = std::fs::read_to_string(file)?;
                Ok(text.split_inclusive('\n').rev().find_map(counts).unwrap_or_default())
            }
        }
    }

    pub fn stop(self) -> Result<()> {
        if let Self::Java(job) = self { job.stop() } else { Ok(()) }
    }
}
