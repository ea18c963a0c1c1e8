//! What the daemon learns from Kafka itself, rather than from its traffic.

pub mod bulletins;
mod cluster;
mod connection;
mod described;
mod greeting;
mod layout;
pub mod log_dirs;
mod members;
pub mod partition;
mod properties;
mod quotas;
mod stores;
mod tls;

pub use cluster::{Cluster, resolve};
pub use described::described_quotas;
pub use greeting::greet;
pub use layout::Layout;
pub use members::classic_assignment;
pub use properties::jaas_options;
