//! Posts this daemon's bulletins to the usage topic, and reads everyone's, in the background.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::background;
use crate::engine::cluster::Leaders;
use crate::kafka::partition::Partition;
use crate::kafka::{self, Cluster, Layout, bulletins, log_dirs};
use crate::model::*;

/// A round of bulletins from the largest cluster.
const MAX_WAITING: usize = 1024;
const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(3));
/// How often the layout is read, and how much later for each broker in it.
const LAYOUT_REST: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(5));
/// Likewise all leaders, for each partition. It keeps those answers under 100 kB/s.
const LEADERS_REST: (Duration, Duration) = (Duration::from_secs(1), Duration::from_micros(500));
/// For each partition of the topic, so that many records share one fetch.
const READ_REST: Duration = Duration::from_millis(20);

pub struct Exchange {
    bulletins: watch::Sender<Option<Bulletin>>,
    news: mpsc::Receiver<News>,
}

impl Exchange {
    /// Without a usage topic, it never has news.
    pub fn start(cluster: Option<&Cluster>, policy: &Arc<Policy>) -> Result<Self> {
        let ((bulletins, to_post), (told, news)) =
            (watch::channel(None), mpsc::channel(MAX_WAITING));
        if let Some(cluster) = cluster.filter(|_| policy.usage_topic().is_some()) {
            let (cluster, policy) = (cluster.again(), policy.clone());
            background(told.clone(), async move || {
                let (layout, partitions) = watch::channel((BrokerId(0), Vec::new()));
                let link = Link { cluster: cluster.again(), news: told.clone(), to_post };
                tokio::join!(survey(cluster, policy, told, layout), link.keep(partitions));
            })?;
        }
        Ok(Self { bulletins, news })
    }

    /// In place of one that has not been written yet.
    pub fn post(&self, bulletin: Bulletin) {
        self.bulletins.send_replace(Some(bulletin));
    }

    pub async fn next(&mut self) -> Option<News> {
        self.news.recv().await
    }
}

/// Waits longer after each failure that soon follows another.
#[derive(Default)]
struct Retry(Option<(Instant, Duration)>);

impl Retry {
    async fn after(&mut self, error: Error, news: &mpsc::Sender<News>) {
        let _ = news.send(News::Failure(format!("{error:#}"))).await;
        let recent = self.0.filter(|(at, _)| at.elapsed() < RETRY.1 * 2);
        let rest = recent.map_or(RETRY.0, |(_, rest)| (rest * 2).min(RETRY.1));
        sleep(rest).await;
        self.0 = Some((Instant::now(), rest));
    }
}

/// Follows the cluster's brokers and leaders, and tells `layout` where the topic is.
async fn survey(
    mut cluster: Cluster,
    policy: Arc<Policy>,
    news: mpsc::Sender<News>,
    layout: watch::Sender<(BrokerId, Vec<Partition>)>,
) {
    let (mut leaders, mut leaders_due) = (Leaders::new(policy.clone()), Instant::now());
    let (mut own, mut brokers_seen, mut retry) = (None, 0, Retry::default());
    loop {
        let round = async {
            let (topic, replicas) =
                (policy.usage_topic().unwrap_or_default(), policy.replication_factor);
            let Layout { brokers, partitions } =
                cluster.layout(topic, replicas.unwrap_or(1).min(3)).await?;
            if own.is_none() {
                own = own_id(&policy, &brokers).await;
            }
            if Instant::now() >= leaders_due || brokers.len() != brokers_seen {
                let topics = cluster.leaders().await?;
                let count: usize = topics.iter().map(|(_, leaders)| leaders.len()).sum();
                leaders_due = Instant::now() + LEADERS_REST.0 + LEADERS_REST.1 * count as u32;
                news.send(News::Leadership(leaders.count(topics))).await?;
            }
            brokers_seen = brokers.len();
            news.send(News::Brokers { own, live: brokers.iter().map(|one| one.0).collect() })
                .await?;
            let how =
                "cannot tell which broker is this one: set `log_dirs`, with its meta.properties";
            let new = (own.context(how)?, partitions?);
            layout.send_if_modified(|old| std::mem::replace(old, new) != *old);
            anyhow::Ok(())
        };
        if let Err(error) = round.await {
            retry.after(error, &news).await;
        }
        sleep(LAYOUT_REST.0 + LAYOUT_REST.1 * brokers_seen as u32).await;
    }
}

async fn own_id(policy: &Policy, brokers: &[(BrokerId, String)]) -> Option<BrokerId> {
    if !policy.log_dirs.is_empty() {
        return policy.log_dirs.iter().find_map(|log_dir| log_dirs::broker_id(log_dir));
    }
    let mut here = Vec::new();
    for (id, address) in brokers {
        let port = address.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        if port.is_some_and(|port| policy.listener(port).is_some())
            && kafka::resolve(address).await.iter().any(|ip| UdpSocket::bind((*ip, 0)).is_ok())
        {
            here.push(*id);
        }
    }
    here.pop().filter(|_| here.is_empty())
}

struct Link {
    cluster: Cluster,
    news: mpsc::Sender<News>,
    to_post: watch::Receiver<Option<Bulletin>>,
}

impl Link {
    /// Starts afresh whenever the topic or one of its leaders has changed.
    async fn keep(&self, mut layout: watch::Receiver<(BrokerId, Vec<Partition>)>) {
        while layout.changed().await.is_ok() {
            let (own, partitions) = layout.borrow().clone();
            let rest = READ_REST * partitions.len() as u32;
            let serve = async |partition: &Partition| {
                let is_own = own.0 as usize % partitions.len() == partition.index as usize;
                let mut retry = Retry::default();
                loop {
                    let Err(error) = self.serve(partition, is_own, rest).await;
                    retry.after(error, &self.news).await;
                }
            };
            tokio::select! {
                _ = join_all(partitions.iter().map(serve)) => {}
                _ = layout.changed() => layout.mark_changed(),
            }
        }
    }

    /// Reads from the partition's end, since all that is in it already is out of date.
    async fn serve(
        &self,
        partition: &Partition,
        is_own: bool,
        rest: Duration,
    ) -> Result<Infallible> {
        let mut reader = self.cluster.reach(partition).await?;
        let position = Cell::new(partition.end(&mut reader).await?);
        let read = async {
            loop {
                for (offset, value) in partition.read(&mut reader, position.get()).await? {
                    position.set(offset + 1);
                    let news = value.as_deref().and_then(bulletins::decode).map_or(
                        News::Malformed,
                        |bulletin| News::Posted { partition: partition.index, offset, bulletin },
                    );
                    self.news.send(news).await?;
                }
                sleep(rest).await;
            }
        };
        let write = async {
            let (mut writer, mut to_post) =
                (self.cluster.reach(partition).await?, self.to_post.clone());
            to_post.mark_unchanged();
            loop {
                to_post.changed().await?;
                let Some(bulletin) = to_post.borrow().clone() else { continue };
                let bulletin = Bulletin { position: position.get(), ..bulletin };
                partition.write(&mut writer, bulletins::encode(&bulletin)).await?;
            }
        };
        tokio::select! {
            error = read => error,
            error = write, if is_own => error,
        }
    }
}
