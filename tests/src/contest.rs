//! What is measured between the two tenants of an [`Arena`].

use std::ops::Range;

use anyhow::Result;
use enforcer_user::model::Direction;

use crate::MB;
use crate::arena::{Arena, FLOODERS, Guard, QUOTA, RESERVATION};
use crate::clock::{Seconds, now, pass};
use crate::enforcer::Enforcer;
use crate::java::{Kind, Work};
use crate::receipts::Receipts;
use crate::samples::Samples;

pub const LIMIT: f64 = 10.0 * MB;
/// Each record is a request, so much more would have pay wait for the lab's cores and not its link.
pub const LIGHT_RATE: f64 = 0.5 * MB;
pub const HEAVY_RATE: f64 = 18.0 * MB;
const MAX_FLOODERS: u32 = 32;
/// How long pay's latency is measured before a flood, and its rate after it has joined one.
const BRIEFLY: Seconds = 2.0;

/// pay's records, before a flood and from its first moment.
pub struct Flooded {
    pub samples: Samples,
    pub calm: Range<Seconds>,
    pub flood: Range<Seconds>,
    /// etl's bytes a second meanwhile.
    pub flood_rate: f64,
}

impl Flooded {
    /// What the flood adds to a quantile of the latency.
    pub fn added(&self, quantile: f64) -> Seconds {
        self.samples.latency(&self.flood, quantile) - self.samples.latency(&self.calm, quantile)
    }
}

/// Multiples of the limit, in bytes that reach the broker or the consumers.
pub struct Limited {
    /// After the first second.
    pub mean: f64,
    pub worst_second: f64,
}

impl Arena {
    /// pay's latency is to the acknowledgement, or for `Fetch` to a consumer. All of the flood's
    /// clients are connected, and start at the same moment.
    pub fn latency(&self, guard: Guard, direction: Direction, flooders: u32) -> Result<Flooded> {
        let round = self.round(guard, "", "", QUOTA)?;
        let mut producer = round.paced(LIGHT_RATE)?;
        let consume = Work { kind: Kind::Consume(round.pay.clone()), ..round.work(&round.pay, 1) };
        let mut consumer =
            (direction == Direction::Fetch).then(|| self.pay.run(&consume)).transpose()?;
        let mut etl = self
            .etl
            .run(&Work { is_held: true, ..round.flat_out(&round.etl, direction, flooders) })?;
        consumer.as_mut().unwrap_or(&mut producer).wait_for_traffic()?;
        pass(0.3);
        let calm = pass(BRIEFLY);
        etl.release()?;
        let flood = calm.end..pass(self.timing.measure).end;
        round.finish(&mut producer, consumer.iter_mut().chain([&mut etl]))?;
        let flood_rate = etl.samples.arrivals(&flood);
        Ok(Flooded { samples: consumer.unwrap_or(producer).samples, calm, flood, flood_rate })
    }

    /// pay joins a running flood, and wants 18 MB/s. Gives how late that starts: the furthest that pay
    /// is ever behind a client that had it from the first moment.
    pub fn recovery(&self, guard: Guard, direction: Direction) -> Result<Seconds> {
        let round = self.round(guard, "", "", QUOTA)?;
        let mut work = Work { is_held: true, ..round.flat_out(&round.pay, direction, 1) };
        if direction == Direction::Produce {
            work.kind = Kind::Paced(HEAVY_RATE);
        } else {
            // A reader gets nothing until a whole response is in, so each is one batch.
            work.settings["max.partition.fetch.bytes"] = (256 << 10).into();
        }
        let (mut pay, mut flood) = (self.pay.run(&work)?, round.flood(direction)?);
        pass(self.timing.settle);
        pay.release()?;
        pass(BRIEFLY + 0.05);
        round.end([&mut pay, &mut flood])?;
        Ok(pay.samples.lag(&(pay.started()..pay.started() + BRIEFLY), HEAVY_RATE))
    }

    /// etl's bytes a second when it is alone.
    pub fn borrowing(&self, guard: Guard, direction: Direction) -> Result<f64> {
        let round = self.round(guard, "", "", QUOTA)?;
        let mut flood = round.flood(direction)?;
        let span = self.measure();
        round.end([&mut flood])?;
        Ok(flood.samples.mean(&span))
    }

    /// How etl keeps to a limit, from before it connects.
    pub fn limit(&self, guard: Guard, direction: Direction) -> Result<Limited> {
        let round = self.round(guard, "", ", limit: 10 MB/s", LIMIT)?;
        let receiver =
            if direction == Direction::Produce { &self.lab.broker } else { &self.lab.clients };
        let ((mut flood, span), receipts) = Receipts::during(receiver, || {
            Ok((round.flood(direction)?, pass(self.timing.settle + self.timing.measure)))
        })?;
        round.end([&mut flood])?;
        Ok(Limited {
            mean: receipts.rate(&(span.start + 1.0..span.end)) / LIMIT,
            worst_second: receipts.worst_second(span.end) / LIMIT,
        })
    }

    /// With both flooding and pay weighing three times as much: etl's rate, and pay's above its reservation.
    pub fn weight(&self, guard: Guard, direction: Direction) -> Result<[f64; 2]> {
        let round = self.round(guard, ", weight: 3", "", QUOTA)?;
        let (mut etl, mut pay) =
            (round.flood(direction)?, round.flood_of(&self.pay, &round.pay, direction, FLOODERS)?);
        let span = self.measure();
        match direction {
            Direction::Produce => round.finish(&mut pay, [&mut etl])?,
            Direction::Fetch => round.end([&mut pay, &mut etl])?,
        }
        Ok([etl.samples.mean(&span), pay.samples.mean(&span) - RESERVATION])
    }

    /// With no classes: the rates of pay on one connection, and of etl on 32.
    pub fn applications(&self, direction: Direction) -> Result<[f64; 2]> {
        let mut round = self.round(Guard::None, "", "", QUOTA)?;
        let wide = format!("{}-wide", round.etl);
        self.etl.create_topic(&wide, MAX_FLOODERS, false)?;
        // So many partitions take a moment to get their leader, and producers would retry.
        pass(2.0);
        round.enforcer = Some(Enforcer::start(&self.lab, "[]")?);
        let mut etl = round.flood_of(&self.etl, &wide, direction, MAX_FLOODERS)?;
        let mut pay = round.flood_of(&self.pay, &round.pay, direction, 1)?;
        let span = self.measure();
        round.end([&mut pay, &mut etl])?;
        Ok([pay.samples.mean(&span), etl.samples.mean(&span)])
    }

    /// A short flood beside pay, into a topic that keeps everything so that all can be read back.
    pub fn retained_flood(&self, guard: Guard) -> Result<()> {
        let round = self.round(guard, "", "", QUOTA)?;
        let topic = format!("{}-kept", round.etl);
        self.etl.create_topic(&topic, FLOODERS, true)?;
        let mut producer = round.paced(HEAVY_RATE)?;
        let mut flood =
            self.etl.run(&Work { topic: topic.clone(), ..round.work(&round.etl, FLOODERS) })?;
        pass(self.timing.settle);
        round.finish(&mut producer, [&mut flood])?;
        self.verify(&flood)?;
        self.etl.delete_topic(&topic)
    }

    /// Waits out a contest, and gives the span to measure. It runs on a little, for the responses
    /// that are in transit at the span's end.
    fn measure(&self) -> Range<Seconds> {
        let start = now() + self.timing.settle;
        pass(self.timing.settle + self.timing.measure + 1.5);
        start..start + self.timing.measure
    }
}
