//! What the daemon learns from Kafka itself, rather than from its traffic.

pub mod log_dirs;
