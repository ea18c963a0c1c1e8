//! Input for the frame parser, and a way to run it outside the kernel.

pub mod messages;
pub mod on_host;
pub mod script;
