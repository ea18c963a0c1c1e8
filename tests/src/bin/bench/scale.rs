//! What the daemon and its commands cost with many connections. Each function gives the number of
//! targets missed.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use enforcer_lab::clock::{now, pass, wait_for};
use enforcer_lab::crowd::Crowd;
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::prometheus::{self, METRICS};
use enforcer_lab::spread::Spread;
use enforcer_lab::terminal::Terminal;
use rustix::process::Signal;

use crate::verdict;

const LARGE: Crowd =
    Crowd { connections: 50_000, topics: 10_000, classes: 1000, interval: 1.0, churn: None };

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = now();
    Ok((work()?, (now() - start) * 1e3))
}

/// Seconds of CPU so far, and MB of memory.
fn usage(enforcer: &Enforcer) -> Result<(f64, f64)> {
    let number = |file: &str, index| {
        let text =
            std::fs::read_to_string(format!("/proc/{}/{file}", enforcer.process.child.id()))?;
        anyhow::Ok(text.split(' ').nth(index).context("no such field")?.parse::<f64>()?)
    };
    Ok((number("schedstat", 0)? / 1e9, number("statm", 1)? * 4096.0 / 1e6))
}

fn classes(count: usize) -> String {
    let class =
        |n| format!("\n  - {{ name: c{n}, match: {{ topic: 't{n}-*' }}, reservation: 10 kB/s }}");
    (0..count).map(class).collect::<String>() + "\n" + METRICS
}

/// Ten, in milliseconds. Each takes a new snapshot.
fn scrapes(lab: &Lab) -> Result<Spread> {
    let scrape = |_| {
        pass(0.3);
        let ((status, _), millis) = timed(|| prometheus::get(lab, prometheus::PORT, "/metrics"))?;
        ensure!(status == 200, "the scrape gave {status}");
        Ok(millis)
    };
    (0..10).map(scrape).collect()
}

/// Five times each, in milliseconds. Each reload adds or removes a class, and each `set` has a new rate.
fn commands(lab: &Lab, enforcer: &Enforcer, count: usize) -> Result<Vec<(String, Spread)>> {
    let mut times = Vec::<(String, Spread)>::new();
    for run in 1..=5 {
        let config = enforcer::config(lab, &classes(count + run % 2))?;
        let file = enforcer::save(lab, &config)?.display().to_string();
        let all = [
            &["status"][..],
            &["check", &file],
            &["connections"],
            &["topics"],
            &["explain", "--topic=t7-0"],
            &["reload"],
            &["set", "c7", &format!("--limit={run}MB/s")],
        ];
        times.resize_with(all.len(), Default::default);
        for ((name, spread), args) in times.iter_mut().zip(all) {
            *name = args[0].into();
            spread.0.push(timed(|| enforcer.ask(args))?.1);
        }
    }
    Ok(times)
}

/// The slowest of 100 keys, and the time to open a class, until tmux shows the result.
fn top(lab: &Lab) -> Result<[f64; 2]> {
    let terminal = Terminal::top(lab, (80, 24), true)?;
    let answer = |key, text: &str| {
        let press = || {
            let deadline = now() + 5.0;
            terminal.press(key)?;
            while !terminal.screen()?.contains(text) {
                ensure!(now() < deadline, "`top` does not show {text:?}");
            }
            Ok(())
        };
        timed(press).map(|((), millis)| millis)
    };
    terminal.press("s")?;
    terminal.press("Home")?;
    let mut slowest = 0f64;
    for row in 1..100 {
        pass(0.03);
        slowest = slowest.max(answer("Down", &format!("> c{row} "))?);
    }
    Ok([slowest, answer("Enter", "CLIENT ID")?])
}

/// The part of a core, the MB, and the milliseconds of `status`, of a scrape and of a key in `top`.
fn measure(crowd: Crowd) -> Result<[f64; 5]> {
    let lab = Lab::new(Link { megabits: 10_000, ..Link::default() })?;
    let (enforcer, start) = timed(|| Enforcer::start(&lab, &classes(crowd.classes)))?;
    crowd.during(&lab, |progress| {
        let is_classed = |enforcer: &Enforcer| Ok(enforcer.class("c0")?.connections == crowd.connections / crowd.classes);
        wait_for("all to be classed", 60.0, || is_classed(&enforcer))?;
        pass(5.0);
        let before = (usage(&enforcer)?.0, progress.requests.load(Relaxed));
        // Two whole turns of the daemon's slowest work.
        let seconds = timed(|| Ok(pass(if crowd.connections > 10_000 { 60.0 } else { 15.0 })))?.1 / 1e3;
        let ((cpu, memory), requests) = (usage(&enforcer)?, progress.requests.load(Relaxed));
        let core = (cpu - before.0) / seconds;
        println!(
            "\n{} classes, {} topics, {} connections, {:.0} requests a second\n  daemon: {:.1}% of a core, {memory:.0} MB",
            crowd.classes, crowd.topics, crowd.connections, (requests - before.1) as f64 / seconds, core * 100.0
        );

        let (repeated, scrapes) = (commands(&lab, &enforcer, crowd.classes)?, scrapes(&lab)?);
        repeated.iter().for_each(|(name, millis)| println!("  {name:12}{millis} ms"));
        println!("  {:12}{scrapes} ms", "a scrape");
        let [key, opening] = top(&lab)?;
        let mut times = vec![("a key in top", key), ("opening a class", opening)];
        let after_commands = usage(&enforcer)?.1;
        enforcer.end(Signal::USR2)?;
        let (enforcer, restart) = timed(|| Enforcer::start(&lab, &classes(crowd.classes)))?;
        ensure!(is_classed(&enforcer)?, "the restart lost connections");
        let after_restart = usage(&enforcer)?.1;
        times.extend([("start", start), ("restart", restart), ("stop", timed(|| enforcer.stop())?.1)]);
        let line: Vec<_> = times.iter().map(|(what, millis)| format!("{what} {millis:.0}")).collect();
        println!("  MB: {after_commands:.0} after the commands, {after_restart:.0} after the restart\n  ms: {}", line.join(", "));
        Ok([core, memory.max(after_commands).max(after_restart), repeated[0].1.median(), scrapes.most(), key])
    })
}

pub fn run() -> Result<u32> {
    let tenth = measure(Crowd { connections: 5000, topics: 1000, classes: 100, ..LARGE })?;
    let [core, memory, status, scrape, key] = measure(LARGE)?;
    let growth = [core / tenth[0], memory / tenth[1], status / tenth[2]];
    Ok(verdict(
        core < 0.05 && memory < 100.0 && status < 100.0,
        "under 5% of a core, 100 MB and 100 ms".into(),
    ) + verdict(
        scrape < 100.0 && key < 100.0,
        "a scrape, and a key in `top`, under 100 ms".into(),
    ) + verdict(
        growth.iter().all(|times| *times <= 10.0),
        format!("ten times the size costs {growth:.1?} times as much of those"),
    ))
}

pub fn soak() -> Result<u32> {
    const MINUTES: usize = 30;
    println!(
        "\nMB each minute, while 500 of 50,000 connections are replaced a second (target: flat)"
    );
    let lab = Lab::new(Link { megabits: 10_000, ..Link::default() })?;
    let enforcer = Enforcer::start(&lab, &classes(LARGE.classes - 100))?;
    Crowd { interval: 10.0, churn: Some(10), ..LARGE }.during(&lab, |progress| {
        let minute = |_| {
            pass(60.0);
            usage(&enforcer).map(|(_, memory)| memory).inspect(|memory| eprint!("  {memory:.0}"))
        };
        let memory = (0..MINUTES).map(minute).collect::<Result<Vec<_>>>()?;
        let [_, middle, last] = [0, 1, 2].map(|third| memory[10 * third..][..10].iter().copied().fold(0.0, f64::max));
        Ok(verdict(
            last <= 1.02 * middle,
            format!("\n  {} connections in all; at most {middle:.1} MB in the second third, and {last:.1} MB in the last", progress.connected.load(Relaxed)),
        ))
    })
}
