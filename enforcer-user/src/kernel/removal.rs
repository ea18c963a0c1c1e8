//! Restores an interface, whether or not a daemon is there to ask.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::hooks::{Hook, Hooks};
use super::htb::{self, Root};
use super::interface::{Claim, Interface};
use super::netlink::{IfIndex, Netlink};
use super::pins::{self, Pins};
use super::{clsact, privileges, tc, veth};

/// Removing a qdisc drops what it holds, so it gets this long to empty first.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// By interface.
#[derive(Default)]
pub struct Leftovers {
    pub removed: Vec<String>,
    /// They are enforcing, and may be waiting for another daemon.
    pub spared: Vec<String>,
}

/// Detaches before it deletes anything. True if there was anything.
pub fn everything(
    netlink: &Netlink,
    interface: IfIndex,
    hooks: &mut Hooks,
    had_no_queue: bool,
) -> Result<bool> {
    let pins = Pins::of(interface)?;
    let had_filters = hooks.stop_steering(netlink, &pins, interface)?;
    let had_devices = devices(netlink, interface)?;
    hooks.detach(&pins, Hook::Return)?;
    if had_no_queue || pins.had_no_queue() {
        Interface::restore_no_queue(netlink, interface)?;
    }
    Ok(pins.remove()? | had_filters | had_devices)
}

/// The qdisc and the veth pair, to which nothing may be steered any more.
pub fn devices(netlink: &Netlink, interface: IfIndex) -> Result<bool> {
    let shaper = veth::find(netlink, interface).map(|pair| pair.shaper.index);
    let has_backlog =
        |device| matches!(Root::of(netlink, device), Root::Ours(load) if load.backlog.0 > 0);
    let deadline = Instant::now() + DRAIN_TIME;
    while Instant::now() < deadline && shaper.into_iter().chain([interface]).any(has_backlog) {
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(htb::remove_root(netlink, interface)? | veth::remove(netlink, interface)?)
}

/// Removes what daemons that are gone have left in this network namespace: on the interface that is
/// `named`, and wherever it enforces nothing.
pub fn leftovers(named: Option<&str>) -> Result<Leftovers> {
    let netlink = Netlink::connect()?;
    let all = Interface::all(&netlink)?;
    let name_of = |index| all.iter().find(|one| one.index == index).map(|one| one.name.as_str());
    let mut touched: HashSet<_> =
        all.iter().filter_map(veth::owner).chain(pins::interfaces()?).collect();
    let roots = tc::roots(&netlink)?.into_iter();
    touched.extend(
        roots.filter_map(|(device, root)| matches!(root.into(), Root::Ours(_)).then_some(device)),
    );
    for interface in &all {
        if veth::is_ours(interface) {
            touched.remove(&interface.index);
        } else if clsact::is_attached(&netlink, interface.index)? {
            touched.insert(interface.index);
        }
    }

    let mut found = Leftovers::default();
    for index in touched {
        let (name, pins) = (name_of(index), Pins::of(index)?);
        if Claim::is_taken(index) {
            continue;
        } else if let Some(name) = name.filter(|_| name != named)
            && (pins.exist()
                || clsact::is_attached(&netlink, index)?
                || veth::has_tcx_program(&netlink, index))
        {
            found.spared.push(name.into());
        } else if let Some(_claim) = Claim::on(index)? {
            privileges::to_detach()?;
            if everything(&netlink, index, &mut Hooks::open(&pins), false)? {
                found.removed.push(name.unwrap_or("an interface that is gone").into());
            }
        }
    }
    Ok(found)
}
