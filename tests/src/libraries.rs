//! How much of each client library's traffic lands in the right class.

use std::fmt;

use anyhow::{Result, ensure};
use enforcer_user::model::{Direction, Snapshot};

use crate::broker::{Broker, Setup};
use crate::clients::{Client, Library, Task};
use crate::clock::{now, pass, wait_for};
use crate::enforcer::{self, Enforcer};
use crate::java::{self, Jvm, Kind, Work};
use crate::lab::{Lab, Link};
use crate::security::Security;
use crate::{MB, pki};

/// Nested, so that one run shows all three keys: bytes reach `user` only through the others.
const CLASSES: &str = "
  - name: topic
    match: { topic: 'etl-*' }
    classes:
      - { name: group, match: { group: 'etl-*' }, classes: [{ name: user, match: { user: 'USER' } }] }
      - { name: user, match: { user: 'USER' } }";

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

impl Table {
    pub fn new(setup: Setup) -> Result<Self> {
        let lab = Lab::new(Link::default())?;
        if setup.tls {
            pki::make(&lab)?;
        }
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

    /// Runs one client, with an enforcer that was there before it and then with a new one.
    pub fn row(&self, library: Library, direction: Direction, security: Security) -> Result<Row> {
        let (is_consumer, has_agent) = (direction == Direction::Fetch, security != Security::Sasl);
        let config = enforcer::config(&self.lab, &CLASSES.replace("USER", security.user()))?;
        // The agent must name topics by itself.
        let config =
            if has_agent { enforcer::with_tls(&config).replace("log_dirs", "#") } else { config };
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

        let enforcer = Enforcer::with_config(&self.lab, &config)?;
        let (topic, group) =
            (&format!("etl-{direction}"), &format!("etl-{}-{security:?}", library.name()));
        let mut client = Client::start(
            &self.lab,
            &self.jvm,
            &Task { library, direction, topic, group, security },
        )?;
        pass(1.0);
        let first = enforcer.status()?;
        let enough = bytes(&first, &["topic", "default"], direction) + 100.0 * MB;
        wait_for("the client's traffic", 40.0, || {
            pass(0.2);
            ensure_healthy(&mut client)?;
            Ok(bytes(&enforcer.status()?, &["topic", "default"], direction) > enough)
        })?;
        let before = fractions(&first, &first, &enforcer.status()?, true)?;
        enforcer.stop()?;

        let enforcer = Enforcer::with_config(&self.lab, &config)?;
        let start = now();
        let at = |seconds: f64| {
            pass(start + seconds - now());
            enforcer.status()
        };
        let (first, sixth) = (at(1.0)?, at(if is_consumer { 6.0 } else { 1.0 })?);
        let after =
            fractions(&first, &sixth, &at(if is_consumer { 8.5 } else { 4.0 })?, has_agent)?;
        let busiest = enforcer.connections()?.swap_remove(0);
        ensure!(
            busiest.met_mid_stream && busiest.user.is_some() == has_agent,
            "only the agent can know a user mid-stream: {busiest:?}"
        );
        ensure_healthy(&mut client)?;
        client.stop()?;
        enforcer.stop()?;
        Ok(Row { library, direction, before, after })
    }
}

fn ensure_healthy(client: &mut Client) -> Result<()> {
    let errors = client.counts()?.errors;
    let faults = if let Client::Java(job) = client { job.faults() } else { Vec::new() };
    ensure!(errors == 0 && faults.is_empty(), "{errors} errors {faults:?}");
    Ok(())
}

fn bytes(status: &Snapshot, paths: &[&str], direction: Direction) -> f64 {
    let classes = status.classes.iter().filter(|class| paths.contains(&class.path.as_str()));
    classes.map(|class| class.directions[direction].bytes.total().0 as f64).sum()
}
