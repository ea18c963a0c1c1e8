//! Forecasts and snapshots as text for a terminal.

mod forecast;
mod status;
mod table;

pub use forecast::forecast;
pub use status::status;
