//! Forecasts and snapshots as text: for a terminal, and for Prometheus.

mod cluster;
mod findings;
mod forecast;
mod listing;
mod metrics;
mod overrides;
mod quotas;
mod status;
mod table;
mod top;

pub use cluster::cluster;
pub use findings::findings;
pub use forecast::forecast;
pub use listing::{connections, explanation, topics};
pub use metrics::metrics;
pub use overrides::overrides;
pub use quotas::import_remarks;
pub use status::status;
pub use top::Top;
