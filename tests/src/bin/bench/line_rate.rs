//! How fast packets cross an open veth pair, with and without a shaper.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::{Seconds, now, pass, then_end};
use enforcer_lab::lab::{BROKER_V4, CLIENT_V4, Lab};
use enforcer_lab::namespace::Namespace;
use enforcer_lab::shaper::Shaper;
use enforcer_lab::spread::Spread;
use enforcer_lab::{bpf, streams, wire};
use enforcer_user::model::Direction;
use rustix::thread::{CpuSet, sched_setaffinity};
use socket2::SockRef;

use crate::verdict;

const RUNS: usize = 7;
const SPAN: Seconds = 1.0;

/// Repeats each job on a core of its own, and gives how fast one of `counter`'s grows meanwhile.
fn rate(
    jobs: Vec<Box<dyn FnMut() + Send + '_>>,
    counter: impl Fn() -> Result<u64>,
    end: impl FnOnce(),
) -> Result<f64> {
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        for (core, mut job) in jobs.into_iter().enumerate() {
            scope.spawn(move || {
                let mut cores = CpuSet::new();
                cores.set(core);
                let _ = sched_setaffinity(None, &cores);
                while !is_over.load(Relaxed) {
                    job();
                }
            });
        }
        let rate = then_end(is_over, || {
            pass(0.3);
            let (start, before) = (now(), counter()?);
            pass(SPAN);
            Ok((counter()? - before) as f64 / (now() - start))
        });
        end();
        rate
    })
}

/// Sends `frame` again and again through one connection, and gives the receiver's rate by an IP counter.
fn stream(
    lab: &Lab,
    direction: Direction,
    frame: &[u8],
    (group, name): (&str, &str),
) -> Result<f64> {
    let (client, broker) = streams::connect(lab, None, (BROKER_V4, PORT_V4).into())?;
    // The daemon classes the connection by its topic.
    (&client).write_all(&wire::sized_produce("orders", 100)?)?;
    pass(0.05);
    let (sender, mut receiver, far): (&TcpStream, &TcpStream, &Namespace) = match direction {
        Direction::Produce => (&client, &broker, &lab.broker),
        Direction::Fetch => (&broker, &client, &lab.clients),
    };
    sender.set_nodelay(true)?;
    let mut buffer = vec![0; 256 << 10];
    let jobs: Vec<Box<dyn FnMut() + Send>> = vec![
        Box::new(move || {
            _ = SockRef::from(sender).send_with_flags(frame, libc::MSG_EOR | libc::MSG_NOSIGNAL)
        }),
        Box::new(move || _ = receiver.read(&mut buffer)),
    ];
    let end = || {
        [&client, &broker].into_iter().for_each(|end| _ = end.shutdown(std::net::Shutdown::Both))
    };
    rate(jobs, || far.counter(group, name), end)
}

/// Each shaper's results, from runs that take turns.
fn side_by_side(lab: &Lab, measure: impl Fn() -> Result<f64>) -> Result<[Spread; 4]> {
    let mut results = <[Spread; 4]>::default();
    for (shaper, _) in (0..RUNS).flat_map(|run| Shaper::ALL.map(|shaper| (shaper, run))) {
        results[shaper as usize].0.push(shaper.during(lab, 0, &measure)?);
    }
    Ok(results)
}

fn judge(results: &[Spread; 4], unit: f64, least: f64) -> u32 {
    let judge = |shaper: Shaper| {
        let rate = results[shaper as usize].times(1.0 / unit);
        let part = results[shaper as usize].over(&results[Shaper::PlainHtb as usize]).times(100.0);
        let line = format!("{:26}{rate:26.1}{part}% of HTB's", shaper.name());
        if matches!(shaper, Shaper::Bare | Shaper::PlainHtb) {
            println!("  {line}");
            return 0;
        }
        verdict(part.median() >= 90.0 && rate.median() >= least, line)
    };
    Shaper::ALL.into_iter().map(judge).sum()
}

/// Datagrams that leave through the root qdisc and are dropped on arrival, so that little else costs time.
fn datagrams(lab: &Lab, senders: usize) -> Result<f64> {
    const PAYLOAD: usize = 58;
    let _sink =
        lab.clients.enter(|| bpf::drop_by_length("eth0", true, true, 42 + PAYLOAD as u8))?;
    let sender = |_| {
        let socket = lab.broker.enter(|| Ok(UdpSocket::bind((BROKER_V4, 0))?))?;
        socket.connect((CLIENT_V4, 9))?;
        anyhow::Ok(Box::new(move || _ = socket.send(&[0; PAYLOAD])) as Box<dyn FnMut() + Send>)
    };
    rate((0..senders).map(sender).collect::<Result<_>>()?, || lab.clients.packets_in("eth0"), || {})
}

/// Gives the number of targets missed.
pub fn run() -> Result<u32> {
    let (lab, mut misses) = (Lab::back_to_back()?, 0);
    let (large, small) =
        (wire::sized_produce("orders", 1_000_000)?, wire::sized_produce("orders", 100)?);
    for direction in Direction::BOTH {
        println!("\n{direction}: Gbit/s in frames of 1 MB (targets: 25, and 90% of plain HTB's)");
        let results =
            side_by_side(&lab, || stream(&lab, direction, &large, ("IpExt", "InOctets")))?;
        misses += judge(&results, 1e9 / 8.0, 25.0);
    }

    // Without aggregates, each frame is a packet of its own, with a header to parse.
    for host in [&lab.clients, &lab.broker] {
        host.run("ip link set dev eth0 gso_max_segs 1")?;
    }
    for direction in Direction::BOTH {
        println!(
            "\n{direction}: thousands of packets a second, each a small frame (target: 90% of plain HTB's)"
        );
        let results = side_by_side(&lab, || stream(&lab, direction, &small, ("Ip", "InReceives")))?;
        misses += judge(&results, 1e3, 0.0);
    }

    for senders in [1, 2] {
        println!("\nthousands of datagrams a second from {senders} of the broker's cores");
        let results = side_by_side(&lab, || datagrams(&lab, senders))?;
        for (shaper, rates) in Shaper::ALL.into_iter().zip(&results).take(3) {
            let added =
                rates.0.iter().zip(&results[0].0).map(|(rate, bare)| 1e9 / rate - 1e9 / bare);
            let added = added.collect::<Spread>().times(senders as f64);
            println!("  {:26}{:26}{added} ns more for each", shaper.name(), rates.times(1e-3));
        }
    }
    Ok(misses)
}
