//! The types that all other modules speak in.

mod agent;
mod checkup;
mod cluster;
mod facts;
mod link;
mod listing;
mod plan;
mod policy;
mod rule;
mod snapshot;
mod units;

pub use agent::*;
pub use checkup::*;
pub use cluster::*;
pub use facts::*;
pub use link::*;
pub use listing::*;
pub use plan::*;
pub use policy::*;
pub use rule::*;
pub use snapshot::*;
pub use units::*;
