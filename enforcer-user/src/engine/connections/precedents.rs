//! Remembers where limited producers on TLS were, for their next connection.
//!
//! The broker reads a whole request before it knows the topic, or after SASL the user. A client that
//! reconnects would otherwise get one past its limit each time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::groups::ClientKey;
use crate::engine::tree::Tree;
use crate::model::{ClassId, Direction, Name};

/// Longer than a client is usually told to wait.
const MEMORY: Duration = Duration::from_secs(600);
const MAX_CLIENTS: usize = 16_384;

struct Precedent {
    class: ClassId,
    user: Option<Name>,
    at: Instant,
}

/// By client and listener.
#[derive(Default)]
pub struct Precedents(HashMap<(ClientKey, u16), Precedent>);

fn key(connection: &Connection) -> Option<(ClientKey, u16)> {
    Some((connection.client_key()?, connection.state.endpoints.local.port()))
}

impl Precedents {
    /// For a connection that has just been classed.
    pub fn note(&mut self, now: Instant, tree: &Tree, connection: &Connection) {
        let produces =
            connection.uses.keys().any(|(direction, _)| *direction == Direction::Produce);
        let Some(key) = key(connection).filter(|_| produces) else { return };
        let (class, user) = (connection.class, connection.state.identity.user.clone());
        self.0.remove(&key);
        if tree.tightest_limit(class, Direction::Produce).is_some() && self.0.len() < MAX_CLIENTS {
            self.0.insert(key, Precedent { class, user, at: now });
        }
    }

    /// None once the connection has shown anything of its own.
    pub fn class_of(&self, connection: &Connection) -> Option<ClassId> {
        let is_new = connection.uses.is_empty() && connection.belonging.groups.is_empty();
        let (found, user) = (self.0.get(&key(connection)?)?, &connection.state.identity.user);
        (is_new && (user.is_none() || *user == found.user)).then_some(found.class)
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, precedent| now - precedent.at < MEMORY);
    }
}
