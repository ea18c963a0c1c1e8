//! Answers the commands, and the metrics' endpoint.

use std::time::Instant;

use anyhow::{Context, Result};

use super::control::{Call, Request};
use super::duties::Duties;
use super::endpoint::Scrape;
use super::{Daemon, End};
use crate::model::{ConfigurationStatus, Snapshot};

impl Daemon {
    fn snapshot(&self) -> Result<Snapshot> {
        let overrides = self.overrides.status();
        let configuration = ConfigurationStatus { hash: self.source.hash, ..self.configuration };
        let mut snapshot = Snapshot { overrides, configuration, ..self.duties.snapshot()? };
        snapshot
            .health
            .faults
            .extend(self.expiry.failure.clone().into_iter().chain(self.feeds.volumes.fault()));
        Ok(snapshot)
    }

    pub(super) fn scrape(&mut self, scrape: Scrape) {
        let fresh = self.endpoint.fresh().map(Ok);
        let _ = scrape
            .send(fresh.unwrap_or_else(|| self.snapshot().map(|new| self.endpoint.publish(new))));
    }

    pub(super) fn answer(&mut self, call: Call) -> Option<End> {
        let (Duties { engine, agents, .. }, now) = (&mut self.duties, Instant::now());
        let server = &mut self.server;
        match call.request.clone() {
            request if request.changes_anything() && !call.may_change => {
                server.refuse(call, "only root may change anything");
            }
            Request::Detach => return Some(End::Stop(Some(call.into()))),
            Request::Reload => self.ask_for_reload(Some(call)),
            Request::Set(overrides) => {
                let outcome = self.set(overrides);
                self.server.answer(call, &outcome);
            }
            Request::Clear(path) => {
                let outcome = self.clear(path);
                self.server.answer(call, &outcome);
            }
            Request::ClearAll => {
                let outcome = self.end_overrides("cleared", |_| true);
                self.server.answer(call, &outcome);
            }
            Request::Status => {
                let snapshot = self.snapshot();
                self.server.answer(call, &snapshot);
            }
            Request::Head => server.answer(call, &Ok(&self.source.head)),
            Request::Watch(id, grouping) => server.answer(call, &engine.watch(now, id, grouping)),
            Request::Contents(path) => {
                server.answer(call, &Ok(engine.contents(now, &path).unwrap_or_default()))
            }
            Request::ClusterStatus => {
                let how = "the daemons exchange nothing: give a class `scope: cluster`, or set `kafka.usage_topic`";
                server.answer(call, &engine.cluster_status(now).context(how));
            }
            Request::Connections => server.answer_in_parts(
                call,
                || engine.open_connections(),
                |id| engine.connection(now, id),
            ),
            Request::Topics => server.answer(call, &Ok(engine.topics(now))),
            Request::ExplainFacts(facts) => {
                server.answer(call, &engine.explain_facts(&facts, agents.count() > 0))
            }
            Request::ExplainConnection(peer) => {
                let unknown = || {
                    format!(
                        "no open connection from {peer} has been seen: `kafka-enforcer connections` lists them"
                    )
                };
                server.answer(call, &engine.explain_connection(now, peer).with_context(unknown));
            }
        }
        None
    }
}
