//! The broker's ports, and which of them a connection is on.

use super::{Endpoints, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Replication,
    Controller,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    pub port: u16,
    pub role: Role,
    pub tls: bool,
}

impl Listener {
    /// Whether its frames are parsed.
    pub fn is_read(self) -> bool {
        self.role == Role::Client && !self.tls
    }
}

impl Policy {
    pub(super) fn has_role(&self, role: Role) -> bool {
        self.listeners.iter().any(|listener| listener.role == role)
    }

    pub(super) fn knows_peers(&self) -> bool {
        self.cluster.is_some() || !self.peers.is_empty()
    }

    /// Whether brokers replicate through the listeners of clients, and are told apart by address.
    pub fn shares_listeners(&self) -> bool {
        self.knows_peers() && !self.has_role(Role::Replication)
    }

    /// The port of a connection's listener: the broker's own, or else that of the peer it called.
    pub fn listener_of(&self, endpoints: &Endpoints) -> u16 {
        let (local, peer) = (endpoints.local.port(), endpoints.peer.port());
        if self.role(local).is_some() { local } else { peer }
    }

    /// None if neither end is on a listener. A broker calls a peer's only to replicate.
    pub fn listener_at(&self, endpoints: &Endpoints) -> Option<Listener> {
        self.listener(endpoints.local.port()).or_else(|| {
            let called = self.listener(endpoints.peer.port())?;
            match called.role {
                Role::Client => self
                    .shares_listeners()
                    .then_some(Listener { role: Role::Replication, ..called }),
                Role::Replication | Role::Controller => Some(called),
            }
        })
    }

    pub fn listener(&self, port: u16) -> Option<Listener> {
        self.listeners.iter().copied().find(|listener| listener.port == port)
    }

    pub fn role(&self, port: u16) -> Option<Role> {
        self.listener(port).map(|listener| listener.role)
    }

    pub fn is_tls(&self, port: u16) -> bool {
        self.listener(port).is_some_and(|listener| listener.tls)
    }

    /// The ports of the clients whose requests only an agent can see.
    pub fn hidden_ports(&self) -> impl Iterator<Item = u16> {
        let hidden = self.listeners.iter().filter(|one| one.tls && one.role == Role::Client);
        hidden.map(|listener| listener.port)
    }
}
