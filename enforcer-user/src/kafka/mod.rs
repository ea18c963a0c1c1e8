//! What the daemon learns from Kafka itself, rather than from its traffic.

mod cluster;
mod connection;
pub mod log_dirs;
mod members;
mod properties;
mod stores;
mod tls;

pub use cluster::Cluster;
