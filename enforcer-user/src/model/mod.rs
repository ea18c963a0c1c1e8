//! The types that all other modules speak in.

mod agent;
mod checkup;
mod classing;
mod cluster;
mod draft;
mod facts;
mod link;
mod listing;
mod overrides;
mod plan;
mod policy;
mod protection;
mod quota;
mod rule;
mod snapshot;
mod tenant;
mod units;

pub use agent::*;
pub use checkup::*;
pub use cluster::*;
pub use draft::*;
pub use facts::*;
pub use link::*;
pub use listing::*;
pub use overrides::*;
pub use plan::*;
pub use policy::*;
pub use protection::*;
pub use quota::*;
pub use rule::*;
pub use snapshot::*;
pub use tenant::*;
pub use units::*;
