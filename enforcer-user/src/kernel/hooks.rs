//! Attaches the programs: by a pinned tcx link where the kernel has tcx, and else through clsact.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};

use super::netlink::{IfIndex, Netlink, is_errno};
use super::pins::{self, Pins};
use super::programs::Programs;
use super::{clsact, sys};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// On the far end of the veth pair. It is attached and pinned before any packet is sent there.
    Return,
    Ingress,
    Egress,
}

impl Hook {
    pub const ALL: [Self; 3] = [Self::Return, Self::Ingress, Self::Egress];

    pub fn program(self) -> &'static str {
        ["ke_return", "ke_ingress", "ke_egress"][self as usize]
    }

    pub fn is_incoming(self) -> bool {
        self != Self::Egress
    }
}

/// The tcx links, by [`Hook`].
pub struct Hooks([Option<OwnedFd>; 3]);

impl Hooks {
    /// With the links that an earlier daemon has left.
    pub fn open(pins: &Pins) -> Self {
        Self(Hook::ALL.map(|hook| sys::open_pinned(&pins.link(hook.program())).ok()))
    }

    /// Puts our program first on `device`, or in place of an earlier daemon's. True if it had none.
    pub fn attach(
        &mut self,
        netlink: &Netlink,
        (programs, pins): (&Programs, &Pins),
        hook: Hook,
        device: IfIndex,
    ) -> Result<bool> {
        let (program, id) = programs.of(hook)?;
        let attached = match sys::tcx_programs(device.0, hook.is_incoming()) {
            Err(error) if is_errno(&error, libc::EINVAL) => {
                return clsact::attach(netlink, device, hook.is_incoming(), (program, id));
            }
            attached => attached.context("cannot list the tcx programs")?,
        };
        let link = &self.0[hook as usize];
        if attached.contains(&id)
            || link.as_ref().is_some_and(|link| sys::relink(link.as_fd(), program).is_ok())
        {
            return Ok(false);
        }
        self.detach(pins, hook)?;
        // First in line, since a program before ours could end the chain. Ours never do.
        let link = sys::link_first(program, device.0, hook.is_incoming());
        self.0[hook as usize] =
            Some(link.with_context(|| format!("cannot attach {}", hook.program()))?);
        Ok(true)
    }

    pub fn pin(&self, pins: &Pins) -> Result<()> {
        let links =
            Hook::ALL.iter().zip(&self.0).filter_map(|(hook, link)| Some((hook, link.as_ref()?)));
        links
            .into_iter()
            .try_for_each(|(hook, link)| pins::keep(link.as_fd(), &pins.link(hook.program())))
    }

    pub fn detach(&mut self, pins: &Pins, hook: Hook) -> Result<()> {
        if let Some(link) = self.0[hook as usize].take() {
            sys::detach(link.as_fd())
                .with_context(|| format!("cannot detach {}", hook.program()))?;
            let _ = std::fs::remove_file(pins.link(hook.program()));
        }
        Ok(())
    }

    /// Detaches from the interface. Packets that are still queued find their way back.
    pub fn stop_steering(
        &mut self,
        netlink: &Netlink,
        pins: &Pins,
        interface: IfIndex,
    ) -> Result<bool> {
        self.detach(pins, Hook::Ingress)?;
        self.detach(pins, Hook::Egress)?;
        clsact::detach(netlink, interface)
    }
}
