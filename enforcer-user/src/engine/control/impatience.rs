//! Finds the connections to reset, in classes that would rather fail than wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::outlook::{Cause, Outlook};
use crate::engine::connections::Connections;
use crate::engine::connections::connection::Connection;
use crate::model::*;

/// A limit must hold a class for this long, so that one batch which has to queue resets nobody.
const PATIENCE: Duration = Duration::from_millis(500);
/// The longest break in which that still counts as one time.
const BREAK: Duration = Duration::from_millis(100);
/// Those are reset that have moved this part of what the class's busiest has, or more.
const CULPABLE: f64 = 0.1;
/// In bytes a second. One that has moved less is never reset.
const IDLE: f64 = 100.0;

/// For the leaves that a limit holds: since when, and when last.
#[derive(Default)]
pub struct Impatience(HashMap<ClassId, (Instant, Instant)>);

impl Impatience {
    pub fn update<'a>(
        &mut self,
        now: Instant,
        all: &'a Connections,
        outlook: &Outlook,
    ) -> Vec<&'a Connection> {
        let (policy, tree) = (&all.policy, &all.copies.tree);
        for class in policy.leaves().filter(|&id| policy[id].disconnects) {
            for &leaf in
                tree[class].children.iter().chain(tree[class].children.is_empty().then_some(&class))
            {
                if matches!(
                    outlook.cause(tree, leaf),
                    Some(Cause::Limit(_) | Cause::Other(Reason::RequestRate))
                ) {
                    self.0.entry(leaf).or_insert((now, now)).1 = now;
                }
            }
        }
        self.0.retain(|_, (_, last)| now - *last <= BREAK);
        let mut due: HashMap<_, Vec<_>> = self
            .0
            .extract_if(|_, (since, last)| *last - *since >= PATIENCE)
            .map(|(leaf, _)| (leaf, Vec::new()))
            .collect();
        if due.is_empty() {
            return Vec::new();
        }
        for connection in all.open() {
            let Some(members) = due.get_mut(&connection.leaf) else { continue };
            let uses = connection
                .uses
                .iter()
                .filter(|((direction, _), _)| *direction == outlook.direction);
            let rate = connection.gauges[outlook.direction].rate(now, all.copies.leisure);
            // One that is new has no rate yet, and one that only asks has no records.
            members.push((
                uses.map(|(_, used)| used.recent.get(now)).sum::<f64>().max(rate.0 as f64),
                connection,
            ));
        }
        let culprits = |(leaf, members): (ClassId, Vec<(f64, &'a Connection)>)| {
            // Bytes do not tell who makes the requests.
            let is_by_bytes = outlook.capped(tree, leaf) != Some(Reason::RequestRate);
            let most = members
                .iter()
                .filter(|_| is_by_bytes)
                .map(|(bytes, _)| *bytes)
                .fold(IDLE / CULPABLE, f64::max);
            members
                .into_iter()
                .filter(move |(bytes, _)| *bytes >= most * CULPABLE)
                .map(|(_, connection)| connection)
        };
        due.into_iter().flat_map(culprits).collect()
    }
}
