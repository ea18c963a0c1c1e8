//! What the daemon learns from Kafka itself, rather than from its traffic.

mod cluster;
mod connection;
mod greeting;
pub mod log_dirs;
mod members;
mod properties;
mod stores;
mod tls;

pub use cluster::Cluster;
pub use greeting::greet;
pub use members::classic_assignment;
pub use properties::jaas_options;
