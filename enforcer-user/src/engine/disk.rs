//! What is left of producing as a volume fills.

use crate::model::{Capacity, Disk, Rate, Volume, Watermarks};

/// Borrowing tapers over this part of the way from `slow` to `stop`, and reservations over the rest.
const FOR_BORROWING: f64 = 0.5;
/// A reservation keeps this part, so that readers' requests beside it do not wait long.
const LEAST_RESERVED: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Taper {
    Borrowing(Rate),
    /// Nothing is borrowed, and each reservation has this part of itself.
    Reservations(f64),
    /// The kernel keeps records out. The last caps stay, for those that TLS hides from it.
    Stop,
}

impl Taper {
    pub fn borrowing(self) -> Rate {
        if let Self::Borrowing(rate) = self { rate } else { Rate::ZERO }
    }

    /// The part of itself that each reservation has, once that is less than all.
    pub fn reserved(self) -> Option<f64> {
        match self {
            Self::Borrowing(_) => None,
            Self::Reservations(part) => Some(part),
            Self::Stop => Some(LEAST_RESERVED),
        }
    }
}

pub fn fullest(marks: Watermarks, volumes: &[Volume]) -> Option<Disk> {
    let disk = |&volume: &Volume| {
        let [slow, stop] = [marks.slow, marks.stop].map(|mark| mark.of(volume).0 as f64);
        Disk { volume, room: (volume.free.0 as f64 - stop) / (slow - stop).max(1.0) }
    };
    let fullest = volumes.iter().map(disk).min_by(|a, b| a.room.total_cmp(&b.room))?;
    Some(Disk { room: fullest.room.clamp(0.0, 1.0), ..fullest })
}

pub fn taper(disk: Disk, capacity: Capacity) -> Option<Taper> {
    let (room, for_reservations) = (disk.room, 1.0 - FOR_BORROWING);
    disk.is_low().then(|| {
        if disk.is_full() {
            Taper::Stop
        } else if room > for_reservations {
            Taper::Borrowing(capacity.shaped().times((room - for_reservations) / FOR_BORROWING))
        } else {
            Taper::Reservations((room / for_reservations).max(LEAST_RESERVED))
        }
    })
}
