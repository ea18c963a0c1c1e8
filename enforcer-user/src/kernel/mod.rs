//! Everything that touches the kernel: the programs, their maps, HTB and the veth pair.

mod clsact;
mod datapath;
mod encoding;
mod events;
mod hooks;
mod htb;
mod interface;
mod maps;
mod netlink;
mod pins;
mod privileges;
pub mod probes;
mod programs;
mod queues;
mod removal;
mod seats;
mod sockets;
mod sys;
mod tc;
mod upgrade;
mod veth;

pub use datapath::{Datapath, Prepared};
pub use events::Events;
pub use maps::Maps;
pub use programs::{Log, Programs};
pub use removal::leftovers as remove_leftovers;
