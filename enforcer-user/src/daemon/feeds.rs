//! What is read in the background for one file. A reload starts all of it anew.

use std::sync::Arc;

use anyhow::Result;

use super::cluster_poll::ClusterPoll;
use super::exchange::Exchange;
use super::topic_scan::TopicScan;
use super::volumes::Volumes;
use crate::kafka::Cluster;
use crate::model::Policy;

pub struct Feeds {
    pub scan: TopicScan,
    pub exchange: Exchange,
    pub poll: ClusterPoll,
    pub volumes: Volumes,
}

impl Feeds {
    pub fn start(policy: &Arc<Policy>, cluster: Option<Cluster>) -> Result<Self> {
        Ok(Self {
            scan: TopicScan::new(&policy.log_dirs),
            exchange: Exchange::start(cluster.as_ref(), policy)?,
            poll: ClusterPoll::start(cluster, policy)?,
            volumes: Volumes::watch(policy)?,
        })
    }
}
