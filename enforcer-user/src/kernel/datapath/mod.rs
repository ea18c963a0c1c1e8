//! An interface with everything installed on it.

mod reconcile;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reconcile::Rivalry;
use tracing::warn;

use super::hooks::Hooks;
use super::interface::{Claim, Interface};
use super::netlink::Netlink;
use super::pins::Pins;
use super::queues::Queues;
use super::{Events, Log, Maps, Programs, privileges, removal, sockets, upgrade, veth};
use crate::model::*;

pub struct Datapath {
    netlink: Netlink,
    diag: Netlink,
    interface: Interface,
    claim: Claim,
    pins: Pins,
    programs: Programs,
    hooks: Hooks,
    maps: Maps,
    policy: Arc<Policy>,
    /// With every change since.
    plan: Plan,
    /// None where a direction is not shaped.
    queues: PerDirection<Option<Queues>>,
    /// Whether the maps follow the plan, and whether the devices are those of the mode.
    is_published: bool,
    has_devices: bool,
    /// Once all has been in place, what is missing has been removed by someone.
    is_installed: bool,
    /// Whether a fault is to be lived with, and whether the interface's root qdisc is ours to take.
    is_running: bool,
    had_no_queue: bool,
    rivalry: Rivalry,
    faults: Vec<String>,
}

/// An interface that has passed every check, and on which nothing has changed yet.
pub struct Prepared {
    netlink: Netlink,
    interface: Interface,
    claim: Claim,
    /// Whether an earlier daemon has left it enforcing.
    is_adopted: bool,
}

/// The same with the programs loaded.
pub struct Loaded {
    datapath: Datapath,
    other_builds: Vec<PathBuf>,
}

impl Prepared {
    pub fn new(policy: &Policy) -> Result<Self> {
        let netlink = Netlink::connect()?;
        let interface = Interface::find(&netlink, &policy.interface)?;
        privileges::to_enforce()?;
        let claim = interface.claim()?;
        let (is_pinned, name) = (Pins::of(interface.index)?.exist(), &interface.name);
        ensure!(
            is_pinned || !veth::has_tcx_program(&netlink, interface.index),
            "an earlier daemon's programs are attached to {name}, and its pins cannot be seen from here: \
             run with the same user and the same /sys/fs/bpf, or run `kafka-enforcer detach` with those"
        );
        let is_adopted = is_pinned && veth::find(&netlink, interface.index).is_some();
        if policy.mode == Mode::Enforce && !is_adopted {
            interface.ensure_no_foreign_qdisc(&netlink)?;
        }
        Ok(Self { netlink, interface, claim, is_adopted })
    }

    pub fn load(self, policy: Arc<Policy>) -> Result<(Loaded, Inheritance, Events, Log)> {
        let Self { netlink, interface, claim, is_adopted } = self;
        let (pins, diag) = (Pins::of(interface.index)?, Netlink::for_sockets()?);
        let (programs, mut maps, mut events, log) = Programs::load(Some(&pins))?;
        let other_builds = pins.other_builds();
        upgrade::take_over(&other_builds, &mut maps, &policy, (&diag, interface.index))?;
        let inheritance = events.inherit(&mut maps, &policy)?;
        let datapath = Datapath {
            hooks: Hooks::open(&pins),
            queues: PerDirection::default(),
            has_devices: true,
            is_running: is_adopted,
            had_no_queue: pins.had_no_queue(),
            is_published: false,
            is_installed: false,
            rivalry: if interface.ensure_no_foreign_qdisc(&netlink).is_ok() {
                Rivalry::default()
            } else {
                Rivalry::lost()
            },
            faults: Vec::new(),
            netlink,
            diag,
            interface,
            claim,
            pins,
            programs,
            maps,
            policy,
            plan: Plan::default(),
        };
        Ok((Loaded { datapath, other_builds }, inheritance, events, log))
    }
}

impl Loaded {
    /// Undoes its changes if one fails. An earlier daemon's work is carried on whatever fails.
    pub fn install(self, plan: Plan) -> Result<Datapath> {
        let Self { mut datapath, other_builds } = self;
        if let Err(error) = datapath.enact(datapath.policy.clone(), plan)
            && !datapath.is_running
        {
            datapath.remove().with_context(|| format!("after this: {error:#}"))?;
            return Err(error);
        }
        let Datapath { maps, policy, diag, interface, .. } = &mut datapath;
        let finished = upgrade::take_over(&other_builds, maps, policy, (diag, interface.index))
            .and_then(|()| Ok(other_builds.iter().try_for_each(std::fs::remove_dir_all)?));
        if let Err(error) = finished {
            warn!("the last release's state is left for the next start: {error:#}");
        }
        Ok(datapath)
    }
}

impl Datapath {
    /// Fails if `policy` could not be enacted here, and changes nothing.
    pub fn admit(&self, policy: &Policy) -> Result<()> {
        if policy.mode == Mode::Enforce && self.policy.mode == Mode::Observe {
            self.interface.ensure_no_foreign_qdisc(&self.netlink)?;
        }
        Ok(())
    }

    /// New classes are created before they are published, and old ones left to drain. What fails is
    /// tried again by each repair.
    pub fn enact(&mut self, policy: Arc<Policy>, plan: Plan) -> Result<()> {
        self.is_installed &= policy.mode == self.policy.mode;
        (self.policy, self.plan) = (policy, plan);
        // A reload asks for the root qdisc again, and a start does not.
        if std::mem::take(&mut self.is_published) {
            self.rivalry = Rivalry::default();
        }
        self.doubt_queues();
        self.maps.seat(&self.plan).and(self.reconcile())
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Assign(connection, class) => self.maps.assign(connection, class),
            Change::Unassign(connection) => self.maps.unassign(connection),
            Change::Forget(endpoints) => self.maps.forget(&endpoints),
            Change::Disconnect(endpoints) => {
                sockets::reset(&self.diag, self.interface.index, &endpoints)
            }
            Change::Survey(connection, endpoints) => {
                let path = sockets::path(&self.diag, self.interface.index, &endpoints);
                path.map_or(Ok(()), |path| self.maps.set_path(connection, path))
            }
            Change::Add(shapes) => {
                let id = ClassId(self.plan.keys.len() as u32);
                let parent = shapes.produce.parent.expect("a copy has a parent");
                let key = ClassKey { copy: ClassKey::UNUSED, ..self.plan.keys[parent.index()] };
                self.plan.keys.push(key);
                Direction::BOTH
                    .iter()
                    .for_each(|&one| self.plan.shapes[one].classes.push(shapes[one]));
                let seated = self.maps.seat_copy(&self.plan, key);
                Direction::BOTH.iter().for_each(|&direction| self.reshape(direction, id, |_| {}));
                seated
            }
            Change::Rename(id, key) => self.maps.rename(id, key),
            Change::Ceiling(direction, id, ceiling) => {
                self.reshape(direction, id, |shape| shape.ceiling = ceiling);
                Ok(())
            }
            Change::Reshape(direction, id, new) => {
                self.reshape(direction, id, |shape| *shape = *new);
                self.maps.set_contracts(&self.plan, id)
            }
            Change::Peers(peers) => self.maps.set_peers(&peers),
            Change::Tune(direction, id, tuning) => {
                let is_open =
                    |plan: &Plan| plan.shapes[direction].classes[id.index()].is_open_leaf();
                let was_open = is_open(&self.plan);
                self.reshape(direction, id, |shape| shape.tune(tuning));
                if is_open(&self.plan) == was_open {
                    return Ok(());
                }
                self.maps.set_contracts(&self.plan, id)
            }
            Change::Leisure(leisure) => self.maps.set_leisure(leisure),
            Change::Press(direction, id, pressure) => self.maps.press(id, direction, pressure),
        }
    }

    fn reshape(&mut self, direction: Direction, id: ClassId, change: impl FnOnce(&mut ClassShape)) {
        let shape = &mut self.plan.shapes[direction];
        change(&mut shape.classes[id.index()]);
        if let Some(queues) = &mut self.queues[direction] {
            queues.update(&self.netlink, shape, &self.maps.seats, id);
        }
    }

    /// Keeps pressures and tunings in force.
    pub fn pulse(&mut self) -> Result<()> {
        self.maps.pulse()
    }

    pub fn set_has_agent(&mut self, has_agent: bool) -> Result<()> {
        self.maps.set_has_agent(has_agent)
    }

    pub fn broker_user(&self) -> Result<Option<UserId>> {
        sockets::broker_user(&self.diag, &self.policy)
    }

    pub fn leisure(&self) -> Duration {
        self.maps.leisure()
    }

    /// Costs the same however large the tree.
    pub fn has_backlog(&self) -> bool {
        let mut shaped = Direction::BOTH.iter().filter_map(|&one| self.queues[one].as_ref());
        shaped.any(|queues| queues.load(&self.netlink).is_ok_and(|load| load.backlog.0 > 0))
    }

    /// Every class's counters, by class id.
    pub fn read(&mut self) -> Result<PerDirection<Vec<Reading>>> {
        let mut readings = self.maps.readings()?;
        for direction in Direction::BOTH {
            // A qdisc that is gone holds nothing, and is for the next repair to find.
            let loads =
                self.queues[direction].as_mut().and_then(|one| one.loads(&self.netlink).ok());
            let Some(loads) = loads.filter(|loads| !loads.is_empty()) else { continue };
            for (reading, seat) in readings[direction].iter_mut().zip(self.maps.seats.taken()) {
                let load = loads.get(&seat).copied().unwrap_or_default();
                (reading.backlog, reading.drops) = (load.backlog, load.drops);
            }
        }
        Ok(readings)
    }

    pub fn waits(&self) -> Result<Waits> {
        self.maps.waits()
    }

    pub fn health(&self) -> Result<Health> {
        Ok(Health { troubles: self.maps.troubles()?, faults: self.faults.clone() })
    }

    /// Every connection as it is now.
    pub fn sweep(&self, events: &mut Events) -> Result<Vec<Observation>> {
        events.sweep(&self.maps)
    }

    /// Leaves the interface as it was found.
    pub fn remove(mut self) -> Result<()> {
        removal::everything(&self.netlink, self.interface.index, &mut self.hooks, self.had_no_queue)
            .map(drop)
    }

    /// Whether all stays in force when this process ends.
    pub fn outlives_daemon(&self) -> bool {
        self.programs.pin(&self.pins).and(self.hooks.pin(&self.pins)).is_ok()
    }
}
