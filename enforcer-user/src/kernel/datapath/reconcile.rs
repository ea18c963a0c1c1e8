//! Compares the kernel with the plan, and changes what differs. A start, a reload and a repair are
//! all this one step, so a daemon that is killed in the middle leaves nothing that the next cannot use.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tracing::{info, warn};

use super::Datapath;
use crate::kernel::hooks::Hook;
use crate::kernel::htb::{self, Root};
use crate::kernel::interface::Interface;
use crate::kernel::maps::Devices;
use crate::kernel::netlink::IfIndex;
use crate::kernel::pins::Pins;
use crate::kernel::queues::Queues;
use crate::kernel::{removal, veth};
use crate::model::{Direction, Mode};

/// Each change of the root qdisc drops what the device has queued. So ours is put back only this
/// often in this time.
const MOST_RESTORED: (usize, Duration) = (3, Duration::from_secs(600));

/// The times at which the interface's root qdisc had to be put back.
#[derive(Default)]
pub struct Rivalry(VecDeque<Instant>);

impl Rivalry {
    /// For a start at which a rival already has the root.
    pub fn lost() -> Self {
        Self([Instant::now(); MOST_RESTORED.0].into())
    }

    /// Once it has given up, a rival's qdisc is left in peace for good.
    fn may_restore(&mut self, now: Instant, is_taken: bool) -> bool {
        if !is_taken || self.0.len() < MOST_RESTORED.0 {
            self.0.retain(|at| now - *at < MOST_RESTORED.1);
        }
        let may = self.0.len() < MOST_RESTORED.0;
        self.0.extend(may.then_some(now));
        may
    }
}

impl Datapath {
    /// Puts back whatever is missing. A `thorough` repair also looks at every HTB class.
    pub fn repair(&mut self, thorough: bool) {
        if thorough {
            self.doubt_queues();
        }
        // It is logged, and shown in the status.
        let _ = self.reconcile();
    }

    pub(super) fn doubt_queues(&mut self) {
        let both = [&mut self.queues.produce, &mut self.queues.fetch];
        both.into_iter().flatten().for_each(|queues| queues.is_current = false);
    }

    /// Deletes the classes that a reload has left behind, once they are empty.
    pub fn drain(&mut self) -> Result<()> {
        let (mut in_use, mut is_known) = (HashSet::new(), true);
        for direction in Direction::BOTH {
            if let Some(queues) = &mut self.queues[direction] {
                queues.drain(&self.netlink, &self.plan.shapes[direction])?;
                is_known &= queues.is_current;
                in_use.extend(queues.draining_seats());
            }
        }
        if is_known && self.maps.seats.has_leaving() {
            self.maps.release(|seat| in_use.contains(&seat))?;
        }
        Ok(())
    }

    /// Does all that it can, and fails with the first fault that costs protection now.
    pub(super) fn reconcile(&mut self) -> Result<()> {
        let mut errors = Vec::new();
        let mut pinned = Ok(());
        match self.follow_interface() {
            Err(error) => errors.push(error),
            Ok(()) => {
                // The maps come first: a link is of no use to the next daemon without them.
                pinned = self.programs.pin(&self.pins);
                self.had_no_queue |= self.interface.has_no_queue();
                if self.had_no_queue {
                    self.pins.note_no_queue();
                }
                self.install(&mut errors);
                pinned = pinned.and_then(|()| self.hooks.pin(&self.pins));
            }
        }
        let unpinned = pinned.context("protection will end with this daemon").err();
        let faults: Vec<_> =
            errors.iter().chain(&unpinned).map(|error| format!("{error:#}")).collect();
        // An error at the start is the caller's to tell.
        self.is_running |= errors.is_empty();
        if self.is_running {
            faults
                .iter()
                .filter(|new| !self.faults.contains(new))
                .for_each(|fault| warn!("{fault}"));
        }
        if faults.is_empty() && !self.faults.is_empty() {
            info!("all is in place again on {}", self.interface.name);
        }
        self.faults = faults;
        self.is_installed |= errors.is_empty();
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    fn install(&mut self, errors: &mut Vec<anyhow::Error>) {
        let (name, index) = (self.interface.name.clone(), self.interface.index);
        let mut check = |result: Result<()>| result.map_err(|error| errors.push(error)).is_ok();
        let (is_enforcing, mut pair) = (self.policy.mode == Mode::Enforce, None);
        if is_enforcing {
            self.has_devices = true;
            let unshaped = |direction| format!("{direction} traffic on {name} is not shaped");
            let incoming = self
                .veth()
                .and_then(|found| self.shape(Direction::Produce, pair.insert(found).shaper.index));
            check(incoming.with_context(|| unshaped(Direction::Produce)));
            check(self.shape(Direction::Fetch, index).with_context(|| unshaped(Direction::Fetch)));
        } else {
            self.queues = Default::default();
        }
        let devices = Devices {
            interface: index.0,
            mtu: self.interface.mtu,
            detour: pair.as_ref().map(|pair| pair.shaper.index.0),
            is_steering: self.queues.fetch.is_some(),
        };
        self.is_published = self.is_published || check(self.maps.publish(&self.policy, &self.plan));
        // No packet takes a new detour before there is a way back.
        let detour = devices.detour.filter(|detour| *detour == self.maps.detour());
        if self.is_published && check(self.maps.set_devices(Devices { detour, ..devices })) {
            // All at once: in an upgrade, the old ones cannot hear the new ones.
            if pair.is_some_and(|pair| check(self.attach(Hook::Return, pair.far_end.index))) {
                check(self.maps.set_devices(devices));
            }
            check(self.attach(Hook::Ingress, index));
            check(self.attach(Hook::Egress, index));
            if !is_enforcing && self.has_devices {
                self.has_devices = !(check(removal::devices(&self.netlink, index).map(drop))
                    && check(self.hooks.detach(&self.pins, Hook::Return)));
            }
        }
    }

    fn note_repair(&self, what: &str) {
        if self.is_installed {
            warn!("{what}, and has been put back");
        }
    }

    /// An interface that is made anew has a new index, and nothing of ours.
    fn follow_interface(&mut self) -> Result<()> {
        let name = &self.policy.interface;
        let found = Interface::named(&self.netlink, name);
        let found =
            found.ok_or_else(|| anyhow!("{name} is gone, and will be shaped when it is back"))?;
        if found.index != self.interface.index {
            let claim = found.claim()?;
            removal::everything(
                &self.netlink,
                self.interface.index,
                &mut self.hooks,
                self.had_no_queue,
            )?;
            (self.claim, self.pins) = (claim, Pins::of(found.index)?);
            (self.queues, self.rivalry, self.is_installed, self.had_no_queue) = Default::default();
            info!("{name} has been made anew");
        }
        self.interface = found;
        Ok(())
    }

    fn veth(&self) -> Result<veth::Pair> {
        let (pair, was_missing) = veth::ensure(&self.netlink, self.interface.index)?;
        if was_missing {
            self.note_repair("the veth pair was down or gone");
        }
        Ok(pair)
    }

    fn shape(&mut self, direction: Direction, device: IfIndex) -> Result<()> {
        let rival = match Root::of(&self.netlink, device) {
            Root::Ours(_) => None,
            Root::Default => Some(None),
            Root::Foreign(qdisc) => Some(Some(qdisc)),
        };
        if let Some(rival) = rival {
            self.queues[direction] = None;
            let is_contested =
                direction == Direction::Fetch && (self.is_installed || rival.is_some());
            let fate =
                rival.as_ref().map_or("removed".into(), |qdisc| format!("replaced by {qdisc}"));
            if is_contested && !self.rivalry.may_restore(Instant::now(), rival.is_some()) {
                bail!(
                    "our root qdisc has been {fate} again and again, or while no daemon ran, so it is not put back: \
                     stop whatever manages it, and run `kafka-enforcer reload`"
                );
            }
            htb::add_root(&self.netlink, device, self.is_running)?;
            self.note_repair(&format!("the qdisc for {direction} traffic was {fate}"));
        }
        let known = self.queues[direction].take().filter(|queues| queues.device == device);
        let queues = self.queues[direction].insert(known.unwrap_or_else(|| Queues::new(device)));
        if queues.is_current {
            return Ok(());
        }
        queues.reconcile(&self.netlink, &self.plan.shapes[direction], &self.maps.seats)
    }

    fn attach(&mut self, hook: Hook, device: IfIndex) -> Result<()> {
        let attached = self.hooks.attach(&self.netlink, (&self.programs, &self.pins), hook, device);
        if attached.with_context(|| format!("cannot attach to {}", self.interface.name))? {
            self.note_repair(&format!("the program {} was detached", hook.program()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_persistent_rival_wins_and_a_rare_accident_is_always_repaired() {
        let (start, mut rivalry) = (Instant::now(), Rivalry::default());
        let mut at = |minutes: u64, is_taken| {
            rivalry.may_restore(start + Duration::from_mins(minutes), is_taken)
        };
        assert!((0..10).all(|nth| at(6 * nth, true)));
        assert_eq!(
            [100, 101, 102, 103, 900].map(|minutes| at(minutes, true)),
            [true, true, true, false, false]
        );
        assert!(at(901, false));
    }
}
