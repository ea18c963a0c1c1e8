//! Asks the cluster, in the background, what the traffic here does not tell.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::kafka::Cluster;
use crate::model::{Observation, Questions};

/// Members are read this often even if no consumer here is new.
const ROUTINE: Duration = Duration::from_secs(30);
/// A round costs the brokers work, so the next waits this many times its length.
const REST_FACTOR: u32 = 5;
const MIN_REST: Duration = Duration::from_millis(500);
const MAX_REST: Duration = Duration::from_secs(30);
const REST_AFTER_FAULT: Duration = Duration::from_secs(2);

pub struct ClusterPoll {
    questions: watch::Sender<Questions>,
    answers: mpsc::Receiver<Vec<Observation>>,
}

impl ClusterPoll {
    /// Without a cluster, it never has an answer.
    pub fn start(cluster: Option<Cluster>) -> Result<Self> {
        let (questions, asked) = watch::channel(Questions::default());
        let (answer, answers) = mpsc::channel(1);
        if let Some(cluster) = cluster {
            // On a thread of its own, so that a login or a large answer delays no classing.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new()
                .spawn(move || runtime.block_on(poll(cluster, asked, answer)))?;
        }
        Ok(Self { questions, answers })
    }

    /// A question about consumers stands until a round has taken it up.
    pub fn ask(&self, questions: Questions) {
        if questions != Questions::default() {
            self.questions.send_replace(questions);
        }
    }

    pub async fn next(&mut self) -> Option<Vec<Observation>> {
        self.answers.recv().await
    }
}

async fn poll(
    mut cluster: Cluster,
    mut asked: watch::Receiver<Questions>,
    answers: mpsc::Sender<Vec<Observation>>,
) {
    let (mut fault, mut members_read) = (None, None::<Instant>);
    let mut questions = Questions::default();
    loop {
        let start = Instant::now();
        let round = async {
            answers.send(cluster.name_topics(&questions.topic_ids).await?).await?;
            if !questions.new_consumers && members_read.is_some_and(|at| at.elapsed() < ROUTINE) {
                return Ok(());
            }
            let (members, error) = cluster.members().await;
            answers.send(vec![members]).await?;
            members_read = error.is_none().then(Instant::now);
            error.map_or(Ok(()), Err)
        };
        let result: Result<()> = round.await;
        let now_wrong = result.err().map(|error| format!("{error:#}"));
        match &now_wrong {
            Some(error) if now_wrong != fault => {
                warn!("cannot ask the cluster, and will keep trying: {error}")
            }
            None if fault.is_some() => info!("the cluster answers again"),
            _ => {}
        }
        fault = now_wrong;

        if fault.is_some() {
            members_read = None;
            sleep(REST_AFTER_FAULT).await;
        } else {
            sleep((start.elapsed() * REST_FACTOR).clamp(MIN_REST, MAX_REST)).await;
        }
        let patience = if fault.is_some() { Duration::ZERO } else { ROUTINE };
        questions = match timeout(patience, asked.changed()).await {
            Ok(Ok(())) => asked.borrow_and_update().clone(),
            Ok(Err(_)) => return,
            Err(_) => Questions::default(),
        };
    }
}
