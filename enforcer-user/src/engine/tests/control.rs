use std::collections::HashMap;
use std::time::Duration;

use super::*;

const TICK: Duration = Duration::from_millis(25);

/// An engine on virtual time, and what it has told the kernel of one direction.
struct Loop {
    engine: Engine,
    direction: Direction,
    now: Instant,
    readings: Vec<Reading>,
    pressures: HashMap<ClassId, Pressure>,
}

impl Loop {
    fn new(classes: &str) -> Self {
        let engine = Engine::new(Arc::new(policy(classes)));
        let readings = vec![Reading::default(); engine.connections.copies.tree.size()];
        Self {
            engine,
            direction: Direction::Fetch,
            now: Instant::now(),
            readings,
            pressures: HashMap::new(),
        }
    }

    fn id(&self, path: &str) -> ClassId {
        id(&self.engine.policy, path)
    }

    /// For a second, each class sends so many MB/s from one connection, and has a queue.
    fn run(&mut self, busy: &[(&str, f64)]) {
        (0..40).for_each(|_| self.tick(busy));
    }

    fn tick(&mut self, busy: &[(&str, f64)]) {
        self.readings.iter_mut().for_each(|reading| reading.backlog = Bytes(0));
        for (path, rate) in busy {
            let (index, sent) = (self.id(path).index(), Rate((rate * 1e6) as u64).during(TICK));
            let reading = &mut self.readings[index];
            reading.bytes.yellow.0 += sent.0;
            reading.headers.0 += framed(Rate(sent.0)).0 - sent.0;
            (reading.busiest, reading.backlog) = (sent, Bytes(100_000));
        }
        self.now += TICK;
        for change in self.engine.measure(self.now, self.direction, self.readings.clone()) {
            if let Change::Press(_, id, pressure) = change {
                self.pressures.insert(id, pressure);
            }
        }
    }

    /// In MB/s of payload.
    fn ceiling(&self, path: &str) -> f64 {
        let shape = self.engine.plan().shapes[self.direction].classes[self.id(path).index()];
        let ceiling = shape.queue.and_then(|queue| queue.tuning.ceiling).unwrap_or(shape.ceiling);
        (ceiling.rate.0 as f64 / FRAMING / 1e6).round()
    }
}

#[test]
fn a_class_that_runs_ahead_is_held_to_its_share_until_its_rival_leaves() {
    let mut control = Loop::new(TENANTS);
    control.run(&[("etl", 11.8), ("pay/b", 87.2)]);
    assert!((11.0..=13.0).contains(&control.ceiling("etl")));
    control.run(&[("etl", 20.0), ("pay/b", 79.0)]);
    assert!(control.ceiling("etl") < 11.0 && control.ceiling("pay/b") > 95.0);
    control.run(&[("etl", 30.0)]);
    assert_eq!([control.ceiling("etl"), control.ceiling("pay/b")], [30.0, 99.0]);
}

#[test]
fn only_a_limit_is_told_to_clients_and_pressure_ends_with_its_cause() {
    let mut control = Loop::new(TENANTS);
    let (etl, b) = (control.id("etl"), control.id("pay/b"));
    control.run(&[("etl", 11.8), ("pay/b", 87.2)]);
    let squeezed = control.pressures[&etl];
    assert!(squeezed.window.is_some() && squeezed.throttle.is_none() && squeezed.credit.is_some());
    assert!((16e6..19e6).contains(&(squeezed.fetch_bytes.unwrap().0 as f64)), "{squeezed:?}");

    control.run(&[("etl", 30.0)]);
    assert!(control.pressures[&etl].throttle.unwrap().wait.is_some());
    control.run(&[]);
    control.run(&[]);
    assert_eq!(
        (control.pressures[&etl].window, control.pressures[&b]),
        (None, Pressure::default())
    );
}

#[test]
fn credit_is_owed_by_a_class_and_by_every_limit_above_it_until_it_is_repaid() {
    let mut control = Loop::new(
        "[{ name: p, limit: 32 MB/s, classes: [{ name: a, match: { topic: a }, limit: 16 MB/s }] }]",
    );
    let (a, sibling) = (control.id("p/a"), control.id("p/default"));
    control.run(&[]);
    control.readings[a.index()].owed = Bytes(70_000_000);
    control.run(&[]);
    assert_eq!(control.ceiling("p/a"), 1.0);
    assert_eq!(control.pressures[&sibling].credit.unwrap().oversize, None);
    assert_eq!(control.pressures[&a].throttle.unwrap().debt.unwrap().as_millis(), 3375);

    control.run(&[("p/default", 0.1)]);
    assert!(control.ceiling("p/default") < 24.0 && control.ceiling("p") == 32.0);
    control.run(&[]);
    assert!(control.pressures[&sibling].credit.unwrap().oversize.is_some());
    (0..2).for_each(|_| control.run(&[]));
    assert!(
        control.ceiling("p/a") == 16.0 && control.pressures[&a].credit.unwrap().oversize.is_some()
    );
}

#[test]
fn produce_borrowing_gives_way_to_replication_and_comes_back() {
    let mut control = Loop::new(&format!("{TENANTS}\npeers: 10.0.0.0/8"));
    let (etl, mut produced) = (control.id("etl").index(), control.readings.clone());
    let mut run = |control: &mut Loop, seconds: u32, replicated: f64| {
        for _ in 0..40 * seconds {
            produced[etl].bytes.yellow.0 += 500_000;
            (produced[etl].busiest, produced[etl].backlog) = (Bytes(500_000), Bytes(100_000));
            control.engine.measure(control.now, Direction::Produce, produced.clone());
            control.tick(&[("system/replication", replicated)]);
        }
        let queue = control.engine.plan().shapes.produce.classes[etl].queue.unwrap();
        queue.tuning.ceiling.map(|ceiling| (ceiling.rate.0 as f64 / FRAMING / 1e6).round())
    };
    assert_eq!(run(&mut control, 5, 70.0), None);
    assert_eq!(run(&mut control, 10, 99.0), Some(9.0), "a fifth of what two followers could get");
    assert_eq!(run(&mut control, 3, 20.0), None);
}

#[test]
fn a_rate_in_status_is_that_of_the_last_second() {
    let mut control = Loop::new(TENANTS);
    (0..2).for_each(|_| control.run(&[]));
    let etl = control.id("etl").index();
    control.readings[etl].bytes.yellow = Bytes(1_000_000);
    control.run(&[]);
    let rate = control.engine.snapshot(Instant::now(), Health::default(), Vec::new()).classes[0]
        .directions
        .fetch
        .rate;
    assert!((850_000..=1_000_000).contains(&rate.0), "{rate}");
}

#[test]
fn a_reload_forgives_no_debt_and_invents_none() {
    let mut control = Loop::new(TENANTS);
    control.readings.iter_mut().for_each(|reading| reading.owed = Bytes(1 << 40));
    control.run(&[]);
    assert_eq!(control.ceiling("etl"), 30.0, "counters that are older than the daemon are no debt");
    let etl = control.id("etl").index();
    control.readings[etl].owed.0 += 200_000_000;
    control.run(&[]);

    let longer = format!("\n  - {{ name: new, match: {{ topic: n }}, limit: 9 MB/s }}{TENANTS}");
    control.engine.reload(control.now, policy(&longer).into());
    control.readings.insert(etl, Reading { owed: Bytes(1 << 40), ..Reading::default() });
    control.run(&[]);
    assert_eq!([control.ceiling("new"), control.ceiling("etl")], [9.0, 2.0]);
}

#[test]
fn a_queue_in_the_switch_slows_all_classes_but_only_for_a_moment() {
    let mut control =
        Loop { direction: Direction::Produce, ..Loop::new("[{ name: a, match: { topic: a } }]") };
    let a = control.id("a").index();
    control.run(&[("a", 99.0)]);
    control.readings[a].delay = Some(Duration::from_millis(40));
    let ceilings = [(); 80].map(|()| {
        control.tick(&[("a", 99.0)]);
        control.ceiling("a")
    });
    assert_eq!(ceilings[0], 69.0);
    assert!(ceilings.iter().filter(|ceiling| **ceiling < 99.0).count() < 20, "{ceilings:?}");
}

impl Loop {
    fn traffic(&self, path: &str) -> Traffic {
        let classes = self.engine.snapshot(self.now, Health::default(), Vec::new()).classes;
        classes.into_iter().find(|class| class.path == path).unwrap().directions.fetch
    }
}

#[test]
fn each_class_tells_what_holds_it_back_and_for_how_long() {
    let mut control = Loop::new(
        "[{ name: p, limit: 20 MB/s, classes: [{ name: a, match: { topic: a }, limit: 30 kB/s }, { name: b, match: { topic: b } }] },
          { name: r, match: { topic: r }, reservation: 50 MB/s }]",
    );
    let reasons =
        |control: &Loop| ["p", "p/a", "p/b", "r"].map(|path| control.traffic(path).held_back);
    control.run(&[("p/a", 0.03)]);
    assert_eq!(reasons(&control), [Some(Reason::ChildLimit), Some(Reason::OwnLimit), None, None]);
    assert!(control.traffic("p").queue_delay_seconds > 3.0);
    control.run(&[("p/b", 20.0), ("r", 79.0)]);
    assert_eq!(
        reasons(&control),
        [Some(Reason::OwnLimit), None, Some(Reason::ParentLimit), Some(Reason::LinkFull)]
    );
    assert!((0.9..1.01).contains(&control.traffic("r").held_back_seconds[&Reason::LinkFull]));
    control.run(&[("r", 79.0)]);
    assert_eq!(control.traffic("r").below_reservation_seconds, 0.0);
    (0..3).for_each(|_| control.run(&[("r", 30.0)]));
    assert!((1.9..3.1).contains(&control.traffic("r").below_reservation_seconds));

    // The child that sent most of it is gone.
    let before = control.traffic("p").bytes;
    control.engine.reload(
        control.now,
        Arc::new(policy("[{ name: p, classes: [{ name: a, match: { topic: a } }] }]")),
    );
    assert!(before.total() > Bytes(20_000_000) && control.traffic("p").bytes == before);
}
