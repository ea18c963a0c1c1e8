//! What the tc programs decide, as plain `no_std` code that also runs in host tests.
//!
//! Everything here must pass the kernel's verifier: no panic, no unbounded loop, every variable
//! index masked, and state that changes between loop turns kept in map memory.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(target_arch = "bpf", expect(internal_features, reason = "BPF has no stable atomics"))]

pub mod arch;
pub mod clock;
pub mod edit;
pub mod flow;
pub mod gate;
pub mod kafka;
pub mod lane;
pub mod maps;
pub mod meter;
pub mod packet;
pub mod pressure;
pub mod sequence;
pub mod service;
pub mod stored;
pub mod strain;
pub mod watchdog;
pub mod window;
