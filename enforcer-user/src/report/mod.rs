//! Forecasts and snapshots as text for a terminal.

mod cluster;
mod findings;
mod forecast;
mod listing;
mod status;
mod table;

pub use cluster::cluster;
pub use findings::findings;
pub use forecast::forecast;
pub use listing::{connections, explanation, topics};
pub use status::status;
