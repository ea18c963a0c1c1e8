//! The Java agent from outside: its messages, and putting it into a running broker.

mod hotspot;
pub mod wire;

pub use hotspot::Jvm;
