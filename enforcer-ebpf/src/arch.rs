//! The few operations that differ between BPF and the host.

use bytemuck::{Pod, Zeroable};

/// A word of map memory that several CPUs use at once.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Shared(u64);

impl Shared {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: a reference is valid and aligned.
        unsafe { core::ptr::read_volatile(&self.0) }
    }

    #[inline(always)]
    pub fn set(&mut self, value: u64) {
        // SAFETY: a reference is valid and aligned.
        unsafe { core::ptr::write_volatile(&mut self.0, value) }
    }

    /// Adds `amount` and returns the value before.
    #[inline(always)]
    pub fn add(&mut self, amount: u64) -> u64 {
        #[cfg(target_arch = "bpf")]
        // SAFETY: a reference is valid and aligned.
        unsafe {
            use core::intrinsics::{AtomicOrdering, atomic_xadd};
            atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(&mut self.0, amount)
        }
        #[cfg(not(target_arch = "bpf"))]
        {
            let sum = self.0.wrapping_add(amount);
            core::mem::replace(&mut self.0, sum)
        }
    }

    /// Stores `value` and returns the value before.
    #[inline(always)]
    pub fn swap(&mut self, value: u64) -> u64 {
        #[cfg(target_arch = "bpf")]
        // SAFETY: a reference is valid and aligned.
        unsafe {
            use core::intrinsics::{AtomicOrdering, atomic_xchg};
            atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(&mut self.0, value)
        }
        #[cfg(not(target_arch = "bpf"))]
        core::mem::replace(&mut self.0, value)
    }
}

/// `value`, with all that the optimiser knows of it forgotten.
#[inline(always)]
pub fn hidden(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    let value = {
        let mut copy = value;
        // SAFETY: it changes nothing. An empty block would break the line table that the kernel checks.
        unsafe { core::arch::asm!("{0} = {0}", inout(reg) copy, options(nomem, nostack, pure)) };
        copy
    };
    value
}

/// `value & (SIZE - 1)`, in a form that the verifier gets to see.
///
/// The optimiser drops a mask that it can prove redundant, by reasoning the verifier cannot follow.
#[inline(always)]
pub fn masked<const SIZE: usize>(value: u32) -> usize {
    const { assert!(SIZE.is_power_of_two()) };
    hidden(u64::from(value)) as usize & (SIZE - 1)
}

/// Eight bytes of map memory in one load, wherever they start.
#[inline(always)]
pub fn word(bytes: &[u8; 8]) -> u64 {
    #[cfg(target_arch = "bpf")]
    {
        let word;
        // SAFETY: it reads just `bytes`. The optimiser would read them one by one.
        unsafe {
            core::arch::asm!("{0} = *(u64 *)({1} + 0)", lateout(reg) word, in(reg) bytes, options(readonly, nostack))
        };
        word
    }
    #[cfg(not(target_arch = "bpf"))]
    u64::from_ne_bytes(*bytes)
}

#[cfg(target_arch = "bpf")]
#[inline(always)]
pub fn pretend_to_use(one: u64, other: u64) {
    // SAFETY: it changes nothing.
    unsafe {
        core::arch::asm!("{0} = {0}", "{1} = {1}", in(reg) one, in(reg) other, options(nomem, nostack))
    };
}
