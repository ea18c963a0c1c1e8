//! Asks the cluster, in the background, what the traffic here does not tell.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::background;
use crate::kafka::Cluster;
use crate::model::{Observation, Policy, Questions};

/// Members are read this often even if no consumer here is new.
const ROUTINE: Duration = Duration::from_secs(30);
/// A round costs the brokers work, so the next waits this many times its length.
const REST_FACTOR: u32 = 5;
const MIN_REST: Duration = Duration::from_millis(500);
const MAX_REST: Duration = Duration::from_secs(30);
const REST_WHILE_DOWN: Duration = Duration::from_secs(2);

pub struct ClusterPoll {
    questions: watch::Sender<Questions>,
    answers: mpsc::Receiver<Vec<Observation>>,
}

impl ClusterPoll {
    /// Without a cluster, it never has an answer.
    pub fn start(cluster: Option<Cluster>, policy: &Policy) -> Result<Self> {
        let questions = watch::Sender::new(Questions::default());
        let (answer, answers) = mpsc::channel(1);
        if let Some(cluster) = cluster {
            let (asked, wants_sizes) = (questions.clone(), policy.has(|rates| rates.mutation_rate));
            background(answer.clone(), async move || {
                poll(cluster, wants_sizes, asked, answer).await
            })?;
        }
        Ok(Self { questions, answers })
    }

    /// A question about consumers stands until a round has taken it up.
    pub fn ask(&self, new: Questions) {
        self.questions.send_if_modified(|open| {
            *open = Questions { new_consumers: open.new_consumers || new.new_consumers, ..new };
            *open != Questions::default()
        });
    }

    pub async fn next(&mut self) -> Option<Vec<Observation>> {
        self.answers.recv().await
    }
}

async fn poll(
    mut cluster: Cluster,
    wants_sizes: bool,
    asked: watch::Sender<Questions>,
    answers: mpsc::Sender<Vec<Observation>>,
) {
    let (mut fault, mut members_read, mut sizes_read) = (None, None::<Instant>, None::<Instant>);
    let mut located = (BTreeSet::new(), Instant::now());
    let mut watcher = asked.subscribe();
    loop {
        let (start, questions) = (Instant::now(), asked.send_replace(Questions::default()));
        let is_first = members_read.is_none();
        // An error of the round's means that no broker answered, and one inside it that some did not.
        let round = async {
            answers.send(cluster.name_topics(&questions.topic_ids).await?).await?;
            // What looks like a new consumer may be a follower at a new address.
            let rest = if questions.new_consumers { REST_WHILE_DOWN } else { ROUTINE };
            if cluster.addresses() != located.0 || located.1.elapsed() >= rest {
                answers.send(vec![cluster.locate().await]).await?;
                located = (cluster.addresses(), Instant::now());
            }
            if wants_sizes && sizes_read.is_none_or(|at| at.elapsed() >= ROUTINE) {
                let sizes = cluster
                    .leaders()
                    .await?
                    .into_iter()
                    .map(|(topic, leaders)| (topic, leaders.len() as u32));
                answers.send(vec![Observation::TopicSizes(sizes.collect())]).await?;
                sizes_read = Some(Instant::now());
            }
            if !questions.new_consumers && members_read.is_some_and(|at| at.elapsed() < ROUTINE) {
                return Ok(fault.clone());
            }
            let (members, error) = cluster.members().await;
            answers.send(vec![members]).await?;
            members_read = Some(Instant::now());
            anyhow::Ok(error.map(|error| format!("{error:#}")))
        };
        let result = round.await;
        let is_down = result.is_err();
        let now_wrong = result.unwrap_or_else(|error| Some(format!("{error:#}")));
        match &now_wrong {
            Some(error) if now_wrong != fault => {
                warn!("cannot ask the cluster, and will keep trying: {error}")
            }
            None if fault.is_some() => info!("the cluster answers again"),
            _ => {}
        }
        fault = now_wrong;

        if is_down {
            members_read = None;
            sleep(REST_WHILE_DOWN).await;
        } else {
            // A first round is slow from its logins, and comes before any topic id has been met.
            let cost = if is_first { Duration::ZERO } else { start.elapsed() };
            sleep((cost * REST_FACTOR).clamp(MIN_REST, MAX_REST)).await;
            let _ = timeout(ROUTINE, watcher.wait_for(|open| *open != Questions::default())).await;
        }
    }
}
