//! How much of each client library's traffic lands in the right class.

use std::fmt;
use std::net::SocketAddr;
use std::process::Stdio;

use anyhow::{Result, ensure};
use enforcer_user::model::{Direction, Snapshot};

use crate::broker::{Broker, PASSWORD, PORT_SASL, Setup};
use crate::clock::{now, pass, wait_for};
use crate::enforcer::Enforcer;
use crate::java::{self, Job, Jvm, Kind, Work};
use crate::lab::{BROKER_V4, Lab, Link};
use crate::process::Process;
use crate::{MB, setting};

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

    fn name(self) -> &'static str {
        ["Java", "librdkafka", "franz-go", "sarama", "kafkajs"][self as usize]
    }
}

/// Nested, so that one run shows all three keys: bytes reach `user` only through the others.
const CLASSES: &str = "
  - name: topic
    match: { topic: 'etl-*' }
    classes:
      - { name: group, match: { group: 'etl-*' }, classes: [{ name: user, match: { user: etl } }] }
      - { name: user, match: { user: etl } }";

/// Of the bytes in one direction, the fraction in each key's class. None where it does not apply.
#[derive(Clone, Copy, Debug)]
pub struct Fractions {
    pub topic: f64,
    pub group: Option<f64>,
    pub user: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub library: Library,
    pub direction: Direction,
    /// With the enforcer started before the client, and after it.
    pub before: Fractions,
    pub after: Fractions,
}

impl Row {
    pub fn worst(&self) -> f64 {
        let all = [self.before, self.after]
            .into_iter()
            .flat_map(|one| [Some(one.topic), one.group, one.user]);
        all.flatten().fold(1.0, f64::min)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:<12}{:<9}", self.library.name(), self.direction.to_string())?;
        for fraction in [self.before, self.after]
            .into_iter()
            .flat_map(|one| [Some(one.topic), one.group, one.user])
        {
            write!(
                f,
                "{:>9}",
                fraction.map_or("-".into(), |fraction| format!("{:.2}%", fraction * 100.0))
            )?;
        }
        Ok(())
    }
}

pub struct Table {
    jvm: Jvm,
    _broker: Broker,
    lab: Lab,
}

enum Client<'a> {
    Java(Job<'a>),
    Other(Process),
}

impl Table {
    pub fn new(setup: Setup) -> Result<Self> {
        let lab = Lab::new(Link::default())?;
        let (jvm, broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, setup)?);
        jvm.create_topic("etl-produce", 4, false)?;
        jvm.create_topic("etl-fetch", 4, true)?;
        let fill = Work::new(
            "filler",
            "etl-fetch",
            4,
            Kind::Bulk(Some((200.0 * MB) as u32 / java::BULK_RECORD)),
        );
        jvm.run(&fill)?.wait_until_done()?;
        Ok(Self { jvm, _broker: broker, lab })
    }

    fn start(&self, library: Library, direction: Direction) -> Result<Client<'_>> {
        let (topic, group) = (format!("etl-{direction}"), format!("etl-{}", library.name()));
        let bootstrap = SocketAddr::from((BROKER_V4, PORT_SASL));
        let [program, first] = match library {
            Library::Java => {
                let kind = if direction == Direction::Produce {
                    Kind::Plain(None)
                } else {
                    Kind::Consume(group)
                };
                // An id that does not give the group away, as the default one would.
                let work = Work::new("java", &topic, 1, kind).logged_in("etl");
                return Ok(Client::Java(self.jvm.run(&work)?));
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
        let mut command = self.lab.clients.command(program);
        command
            .args([first, direction.to_string(), bootstrap.to_string(), topic, group])
            .args(["etl", PASSWORD]);
        Ok(Client::Other(Process::spawn(
            command.stdout(Stdio::null()),
            self.lab.path("client.log"),
        )?))
    }

    /// Runs one client, with an enforcer that was there before it and then with a new one.
    pub fn row(&self, library: Library, direction: Direction) -> Result<Row> {
        let is_consumer = direction == Direction::Fetch;
        let fractions = |topic_from: &Snapshot,
                         group_from: &Snapshot,
                         to: &Snapshot,
                         with_user: bool| {
            let fraction = |from: &Snapshot, paths: &[&str]| {
                let moved =
                    |paths: &[&str]| bytes(to, paths, direction) - bytes(from, paths, direction);
                ensure!(moved(&["topic", "default"]) > MB, "{library:?} moved too little to judge");
                Ok(moved(paths) / moved(&["topic", "default"]))
            };
            anyhow::Ok(Fractions {
                topic: fraction(topic_from, &["topic"])?,
                group: is_consumer.then(|| fraction(group_from, &["topic/group"])).transpose()?,
                user: with_user
                    .then(|| fraction(topic_from, &["topic/group/user", "topic/user"]))
                    .transpose()?,
            })
        };

        let enforcer = Enforcer::start(&self.lab, CLASSES)?;
        let mut client = self.start(library, direction)?;
        pass(1.0);
        let first = enforcer.status()?;
        let enough = bytes(&first, &["topic", "default"], direction) + 100.0 * MB;
        wait_for("the client's traffic", 40.0, || {
            pass(0.2);
            client.ensure_healthy()?;
            Ok(bytes(&enforcer.status()?, &["topic", "default"], direction) > enough)
        })?;
        let before = fractions(&first, &first, &enforcer.status()?, true)?;
        enforcer.stop()?;

        let enforcer = Enforcer::start(&self.lab, CLASSES)?;
        let start = now();
        let at = |seconds: f64| {
            pass(start + seconds - now());
            enforcer.status()
        };
        let (first, sixth) = (at(1.0)?, at(if is_consumer { 6.0 } else { 1.0 })?);
        let after = fractions(&first, &sixth, &at(if is_consumer { 8.5 } else { 4.0 })?, false)?;
        let busiest = enforcer.connections()?.swap_remove(0);
        ensure!(
            busiest.met_mid_stream && busiest.user.is_none(),
            "a user cannot be known mid-stream: {busiest:?}"
        );
        client.ensure_healthy()?;
        if let Client::Java(job) = client {
            job.stop()?;
        }
        enforcer.stop()?;
        Ok(Row { library, direction, before, after })
    }
}

impl Client<'_> {
    fn ensure_healthy(&mut self) -> Result<()> {
        match self {
            Self::Other(process) => process.ensure_running(),
            Self::Java(job) => {
                job.update()?;
                ensure!(job.faults().is_empty(), "{:?}", job.faults());
                Ok(())
            }
        }
    }
}

fn bytes(status: &Snapshot, paths: &[&str], direction: Direction) -> f64 {
    let classes = status.classes.iter().filter(|class| paths.contains(&class.path.as_str()));
    classes.map(|class| class.directions[direction].bytes.total().0 as f64).sum()
}
