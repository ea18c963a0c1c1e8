//! Forecasts and snapshots as text for a terminal.

mod forecast;
mod listing;
mod status;
mod table;

pub use forecast::forecast;
pub use listing::{connections, explanation, topics};
pub use status::status;
