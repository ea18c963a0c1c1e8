//! Two hundred quotas on a real broker, and the limits that the broker itself shows by its throttle times.

use std::collections::HashMap;
use std::process::Output;

use anyhow::{Context, Result, ensure};
use enforcer_user::model::{BYTE_RATE_KEYS, Direction, Entity, Explanation, Who};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{AlterClientQuotasRequest, FetchRequest, TopicName};

use crate::broker::{PASSWORD, PORT_SASL, PORT_V4};
use crate::clock::{Seconds, now, wait_for};
use crate::lab::{BROKER_V4, Lab};
use crate::wire::{self, RawClient, text};
use crate::{enforcer, setting};

/// The last two have no quota of their own. An empty name does not log in.
const USERS: [&str; 7] = ["CN=o'neil, O=a b", "a*", "User:x", "-dash", "", "ab", "nobody"];
const CLIENTS: [&str; 6] =
    ["spark [1]", "注文\u{1b}[31m", "true", "$(id) \\ \"q\"", "spark 1", "other"];
pub const TOPIC: &str = "sampled";
/// More than any of the quotas allows in the broker's window.
const RECORD: usize = 900_000;
const WINDOW: Seconds = 100.0;

/// For the broker: one long window, and the users.
pub fn properties() -> String {
    let users = USERS
        .iter()
        .filter(|user| !user.is_empty())
        .map(|user| format!("\"user_{user}\"=\"{PASSWORD}\" "));
    format!(
        "quota.window.num=2\nquota.window.size.seconds={WINDOW}\n\
         listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required {};",
        String::from_iter(users)
    )
}

/// Each with its directions. Each kind's rates are a quarter above those of the one before.
fn entities() -> Vec<(Entity, Vec<(Direction, f64)>)> {
    let named = |name: &str| Who::Named(name.into());
    let user = |nth: usize| named(if USERS[nth].is_empty() { "ANONYMOUS" } else { USERS[nth] });
    let client = |nth: usize| named(CLIENTS[nth]);
    let (both, produce, fetch) =
        (&Direction::BOTH[..], &[Direction::Produce][..], &[Direction::Fetch][..]);
    let mut all = vec![
        (0, user(0), client(0), both),
        (0, user(1), client(1), produce),
        (0, user(4), client(2), fetch),
        (1, user(0), Who::Each, produce),
        (1, user(2), Who::Each, both),
        (2, user(0), Who::Any, both),
        (2, user(1), Who::Any, fetch),
        (2, user(3), Who::Any, both),
        (2, user(4), Who::Any, produce),
        (3, Who::Each, client(0), both),
        (3, Who::Each, client(3), fetch),
        (4, Who::Each, Who::Each, produce),
        (5, Who::Each, Who::Any, both),
        (6, Who::Any, client(1), both),
        (6, Who::Any, client(2), produce),
        (7, Who::Any, Who::Each, both),
    ];
    for nth in all.len()..200 {
        let (user, client) = (named(&format!("team {nth}/{{é}}")), named(&format!("app?{nth}#'")));
        let kinds = [
            (0, user.clone(), client.clone()),
            (1, user.clone(), Who::Each),
            (2, user, Who::Any),
            (3, Who::Each, client.clone()),
            (6, Who::Any, client),
        ];
        let (kind, user, client) = kinds[nth % 5].clone();
        all.push((kind, user, client, [both, produce, fetch][nth % 3]));
    }
    let entity =
        |(nth, (kind, user, client_id, directions)): (usize, (i32, _, _, &[Direction]))| {
            let rate = |one: &Direction| {
                (
                    *one,
                    (1000.0
                        * 1.25f64.powi(kind)
                        * (1.0 + 0.05 * ((nth + *one as usize) % 4) as f64))
                        .round(),
                )
            };
            (Entity { user, client_id, ip: Who::Any }, directions.iter().map(rate).collect())
        };
    all.into_iter().enumerate().map(entity).collect()
}

pub struct Migration<'a> {
    lab: &'a Lab,
    /// For each class or copy: when it first produced, and how much since. The broker should count just so.
    produced: HashMap<String, (Seconds, usize)>,
}

impl<'a> Migration<'a> {
    /// [`TOPIC`] must exist.
    pub fn set_quotas(lab: &'a Lab) -> Result<Self> {
        let mut client = RawClient::connect(lab, PORT_V4, "lab")?;
        let record = wire::produce(&[(TOPIC, &vec![7; RECORD])]);
        wait_for("the topic's leader", 30.0, || Ok(wire::is_accepted(&client.ask(12, &record)?)))?;
        let entry = |(entity, rates): (Entity, Vec<(Direction, f64)>)| {
            let part = |(kind, who): (&str, Who)| {
                let name = if let Who::Named(name) = &who { Some(text(name.raw())) } else { None };
                (who != Who::Any).then(|| {
                    EntityData::default().with_entity_type(text(kind)).with_entity_name(name)
                })
            };
            let set = |(key, value)| OpData::default().with_key(text(key)).with_value(value);
            let other = (entity.user == Who::Named("-dash".into()))
                .then_some(("request_percentage", 250.0));
            let values = rates
                .into_iter()
                .map(|(direction, rate)| (BYTE_RATE_KEYS[direction], rate))
                .chain(other);
            let names = [("user", entity.user), ("client-id", entity.client_id)]
                .into_iter()
                .filter_map(part);
            EntryData::default().with_entity(names.collect()).with_ops(values.map(set).collect())
        };
        let answer = client.ask(
            1,
            &AlterClientQuotasRequest::default()
                .with_entries(entities().into_iter().map(entry).collect()),
        )?;
        ensure!(answer.entries.iter().all(|one| one.error_code == 0), "{answer:?}");
        let migration = Self { lab, produced: HashMap::new() };
        migration.await_import(|remarks| remarks.contains("they replace: 200.")).map(|_| migration)
    }

    /// From the cluster, once its standard error is as expected. Gives that too.
    pub fn await_import(&self, is_expected: impl Fn(&str) -> bool) -> Result<(String, String)> {
        let mut last = Default::default();
        let done = wait_for("the quotas", 10.0, || {
            last = self.shell(&format!(
                "kafka-enforcer import-quotas --bootstrap {BROKER_V4}:{PORT_V4}"
            ))?;
            Ok(is_expected(&last.1))
        });
        done.with_context(|| last.1.clone()).map(|()| last)
    }

    /// Runs a script that must succeed, where `localhost` is the broker. Gives both of its outputs.
    pub fn shell(&self, script: &str) -> Result<(String, String)> {
        // Kafka 4.4 has this tool in a jar that the lab has no other use for.
        let tools = format!(
            r#"kafka-enforcer() {{ "$LAB_ENFORCER" "$@"; }}
            kafka-configs.sh() {{ java -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=error -cp '{}' kafka.admin.ConfigCommand "${{@/localhost/{BROKER_V4}}}"; }}"#,
            setting("LAB_KAFKA_3_9")?
        );
        let mut bash = self.lab.clients.command("bash");
        bash.args(["-eo", "pipefail", "-c", &format!("{tools}\n{script}")])
            .current_dir(self.lab.path(""))
            .env("LC_ALL", "C.UTF-8");
        let Output { status, stdout, stderr } = bash.output()?;
        let (stdout, stderr) = (String::from_utf8(stdout)?, String::from_utf8(stderr)?);
        ensure!(status.success(), "{script}: {stderr}");
        Ok((stdout, stderr))
    }

    /// For every pair of a user and a client id, in both directions: the broker's limit over that of `explain`.
    pub fn compare(&mut self, classes: &str) -> Result<Vec<(String, f64)>> {
        let file = enforcer::save(
            self.lab,
            &format!("interface: eth0\ncapacity: 1 Gbit/s\nlisteners: 9092\n{classes}"),
        )?;
        let mut ratios = Vec::new();
        for (user, client_id) in
            USERS.into_iter().flat_map(|user| CLIENTS.map(|client| (user, client)))
        {
            let mut explain =
                enforcer::command(self.lab, &["explain", "--json", "--client-id", client_id])?;
            explain
                .arg("--config")
                .arg(&file)
                .args((!user.is_empty()).then(|| format!("--user=User:{user}")));
            let explanation: Explanation = serde_json::from_slice(&explain.output()?.stdout)?;
            for direction in Direction::BOTH {
                let case = format!("{user:?} {client_id:?} {direction}");
                let ours = explanation.limit[direction]
                    .as_ref()
                    .with_context(|| format!("no limit for {case}"))?;
                let theirs = self.applied(user, client_id, direction, &ours.class)?;
                ratios.push((format!("{case} in {}", ours.class), theirs / ours.rate.0 as f64));
            }
        }
        Ok(ratios)
    }

    /// The broker holds a client back until its bytes, over its window and that time, are at its quota.
    fn applied(
        &mut self,
        user: &str,
        client_id: &str,
        direction: Direction,
        class: &str,
    ) -> Result<f64> {
        let mut client = RawClient::connect(
            self.lab,
            if user.is_empty() { PORT_V4 } else { PORT_SASL },
            client_id,
        )?;
        ensure!(
            user.is_empty() || client.log_in(&format!("\0{user}\0{PASSWORD}"))? == 0,
            "{user} cannot log in"
        );
        if direction == Direction::Fetch {
            let partition = FetchPartition::default().with_partition_max_bytes(1);
            let topic = FetchTopic::default()
                .with_topic(TopicName(text(TOPIC)))
                .with_partitions(vec![partition]);
            // It forgets the bytes of a fetch that it throttles.
            let millis =
                client.ask(12, &FetchRequest::default().with_topics(vec![topic]))?.throttle_time_ms;
            return Ok(RECORD as f64 / (WINDOW + f64::from(millis) / 1e3));
        }
        let millis = client.ask(12, &wire::produce(&[(TOPIC, &vec![7; RECORD])]))?.throttle_time_ms;
        let (first, bytes) = self.produced.entry(class.into()).or_insert((now(), 0));
        *bytes += RECORD;
        Ok(*bytes as f64 / (WINDOW + now() - *first + f64::from(millis) / 1e3))
    }
}
