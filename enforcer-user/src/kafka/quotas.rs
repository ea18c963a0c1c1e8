//! Reads a cluster's quotas.

use anyhow::{Context, Result, bail};
use kafka_protocol::messages::DescribeClientQuotasRequest;

use super::Cluster;
use super::connection::succeeded;
use crate::model::{Entity, Quotas, Who};

impl Cluster {
    pub async fn quotas(&mut self) -> Result<Quotas> {
        // With no filter and not strict, it asks for all.
        let answer = self.ask_any(DescribeClientQuotasRequest::default()).await?;
        succeeded(answer.error_code)
            .context("cannot read the quotas, which takes DescribeConfigs on the cluster")?;
        let mut quotas = Quotas::new();
        for entry in answer.entries.into_iter().flatten() {
            let mut entity = Entity::default();
            for part in entry.entity {
                let who =
                    part.entity_name.map_or(Who::Each, |name| Who::Named(name.as_str().into()));
                match part.entity_type.as_str() {
                    "user" => entity.user = who,
                    "client-id" => entity.client_id = who,
                    "ip" => entity.ip = who,
                    other => bail!(
                        "the cluster has quotas for {other:?}, which this version does not know"
                    ),
                }
            }
            quotas.insert(
                entity,
                entry.values.iter().map(|one| (one.key.to_string(), one.value)).collect(),
            );
        }
        Ok(quotas)
    }
}
