//! Everything that touches the kernel: the programs, their maps, HTB and the veth pair.

mod events;
mod htb;
mod interface;
mod maps;
mod netlink;
mod privileges;
mod programs;
mod sockets;
mod veth;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use events::Events;
use interface::{Claim, Interface};
pub use maps::{Devices, Maps};
use netlink::{IfIndex, Netlink};
pub use programs::{Log, Programs};

use crate::model::{
    Change, ClassId, Direction, Endpoints, PerDirection, Plan, Policy, Reading, Shape,
};

/// Removing a qdisc drops what it holds, so it gets this long to empty first.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// An interface with everything installed on it.
pub struct Datapath {
    netlink: Netlink,
    interface: Interface,
    /// The device that holds each direction's HTB.
    devices: PerDirection<IfIndex>,
    shapes: PerDirection<Shape>,
    /// As last read: of the whole tree, and by class.
    drops: PerDirection<(u64, Vec<u64>)>,
    programs: Programs,
    maps: Maps,
    _claim: Claim,
}

/// An interface that has passed every check, and is still untouched.
pub struct Prepared {
    netlink: Netlink,
    interface: Interface,
    claim: Claim,
}

impl Prepared {
    /// Undoes its changes if one fails.
    pub async fn install(self, policy: &Policy, plan: Plan) -> Result<(Datapath, Events, Log)> {
        let Self { netlink, interface, claim } = self;
        let (mut programs, mut maps, events, log) = Programs::load()?;
        remove_devices(&netlink, &interface).await?;
        let built = async {
            let pair = veth::create(&netlink, &interface).await?;
            let devices = PerDirection { produce: pair.shaper, fetch: interface.index };
            for direction in Direction::BOTH {
                htb::build(&netlink, devices[direction], &plan.shapes[direction]).await?;
            }
            interface.restore_queue_length(&netlink).await?;
            let Interface { index, mtu, .. } = interface;
            maps.configure(
                policy,
                &plan,
                Devices { interface: index.0, detour: pair.shaper.0, mtu },
            )?;
            programs.attach(&interface.name, &pair.far_end)?;
            anyhow::Ok(devices)
        };
        match built.await {
            Ok(devices) => Ok((
                Datapath {
                    netlink,
                    interface,
                    devices,
                    shapes: plan.shapes,
                    drops: PerDirection::default(),
                    programs,
                    maps,
                    _claim: claim,
                },
                events,
                log,
            )),
            Err(error) => {
                drop(programs);
                remove_devices(&netlink, &interface)
                    .await
                    .with_context(|| format!("after this: {error:#}"))?;
                Err(error)
            }
        }
    }
}

impl Datapath {
    pub async fn prepare(policy: &Policy) -> Result<Prepared> {
        let netlink = Netlink::connect()?;
        let interface = Interface::find(&netlink, &policy.interface).await?;
        privileges::to_enforce()?;
        let claim = interface.claim()?;
        interface.ensure_no_foreign_qdisc(&netlink).await?;
        Ok(Prepared { netlink, interface, claim })
    }

    pub async fn apply(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Assign(connection, class) => self.maps.assign(connection, class),
            Change::Unassign(connection) => self.maps.unassign(connection),
            Change::Forget(endpoints) => self.maps.forget(&endpoints),
            Change::Survey(connection, endpoints) => {
                let path = sockets::path(self.interface.index, &endpoints)?;
                path.map_or(Ok(()), |path| self.maps.set_path(connection, path))
            }
            Change::Add(shapes) => {
                let id = ClassId(self.shapes.produce.classes.len() as u32);
                Direction::BOTH.iter().for_each(|&one| self.shapes[one].classes.push(shapes[one]));
                // One direction's device may be gone.
                let mut added = Ok(());
                for direction in Direction::BOTH {
                    let shape = &self.shapes[direction];
                    self.maps.set_contract(shape, id, direction)?;
                    added = added
                        .and(htb::add(&self.netlink, self.devices[direction], shape, id).await);
                }
                added.and(self.interface.restore_queue_length(&self.netlink).await)
            }
            Change::Link(direction, link) => {
                htb::set_link(&self.netlink, self.devices[direction], link).await
            }
            Change::Ceiling(direction, id, ceiling) => {
                let shape = &mut self.shapes[direction];
                shape.classes[id.index()].ceiling = ceiling;
                htb::set_ceiling(&self.netlink, self.devices[direction], shape, id).await
            }
            Change::Quantum(direction, id, quantum) => {
                let shape = &mut self.shapes[direction];
                shape.classes[id.index()]
                    .queue
                    .iter_mut()
                    .for_each(|queue| queue.quantum = quantum);
                htb::set_quantum(&self.netlink, self.devices[direction], shape, id).await
            }
            Change::Press(direction, id, pressure) => self.maps.press(id, direction, pressure),
        }
    }

    /// Renews the pressures, and starts the next count of each class's busiest connection.
    pub fn pulse(&mut self) -> Result<()> {
        self.maps.pulse()
    }

    /// Costs the same however large the tree.
    pub async fn has_backlog(&self) -> bool {
        for device in Direction::BOTH.map(|direction| self.devices[direction]) {
            if htb::read_whole(&self.netlink, device).await.is_ok_and(|whole| whole.backlog.0 > 0) {
                return true;
            }
        }
        false
    }

    /// Every class's counters, by class id.
    pub async fn read(&mut self, direction: Direction) -> Result<Vec<Reading>> {
        let (device, classes) = (self.devices[direction], self.shapes[direction].classes.len());
        let whole = htb::read_whole(&self.netlink, device).await;
        let whole = whole.with_context(|| {
            format!("{direction} traffic on {} is not shaped", self.interface.name)
        })?;
        let mut readings = self.maps.readings(direction, classes)?;
        // Reading a large tree takes milliseconds, and tells nothing while all its queues are empty.
        let (all_drops, drops) = &mut self.drops[direction];
        if whole.backlog.0 > 0 || whole.drops != *all_drops {
            let queues = htb::read_classes(&self.netlink, device, classes).await?;
            (*all_drops, *drops) = (whole.drops, queues.iter().map(|queue| queue.drops).collect());
            for (reading, queue) in readings.iter_mut().zip(queues) {
                reading.backlog = queue.backlog;
            }
        }
        readings.iter_mut().zip(drops).for_each(|(reading, drops)| reading.drops = *drops);
        Ok(readings)
    }

    /// The same without the queues, for a direction that has lost them.
    pub fn read_meters(&self, direction: Direction) -> Vec<Reading> {
        self.maps.readings(direction, self.shapes[direction].classes.len()).unwrap_or_default()
    }

    pub fn troubles(&self) -> Result<BTreeMap<String, u64>> {
        self.maps.troubles()
    }

    pub fn connections(&self) -> Result<Vec<Endpoints>> {
        self.maps.connections()
    }

    /// Leaves the interface as it was found.
    pub async fn remove(mut self) -> Result<()> {
        self.programs.stop_steering()?;
        let deadline = Instant::now() + DRAIN_TIME;
        while Instant::now() < deadline && self.has_backlog().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        remove_devices(&self.netlink, &self.interface).await.map(drop)
    }
}

/// True if there was anything to remove.
async fn remove_devices(netlink: &Netlink, interface: &Interface) -> Result<bool> {
    Ok(htb::remove(netlink, interface.index).await? | veth::remove(netlink, interface).await?)
}

/// Removes what killed daemons left in this network namespace, and names the interfaces.
pub async fn remove_leftovers() -> Result<Vec<String>> {
    let netlink = Netlink::connect()?;
    let shaped = htb::devices(&netlink).await?;
    let all = Interface::all(&netlink).await?;
    let mut cleaned = Vec::new();
    for orphan in all.iter().filter(|device| veth::is_orphan(device, &all)) {
        privileges::to_detach()?;
        veth::remove_by_name(&netlink, &orphan.name).await?;
        cleaned.push(orphan.name.clone());
    }
    for interface in &all {
        let has_pair = all.iter().any(|other| veth::belongs_to(other, interface));
        if has_pair || (shaped.contains(&interface.index) && !veth::is_ours(interface)) {
            privileges::to_detach()?;
            let _claim = interface.claim()?;
            if remove_devices(&netlink, interface).await? {
                cleaned.push(interface.name.clone());
            }
        }
    }
    Ok(cleaned)
}
