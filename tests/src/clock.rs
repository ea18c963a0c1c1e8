//! Seconds on the kernel's monotonic clock, which the clients' samples use too.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};

pub type Seconds = f64;

pub fn now() -> Seconds {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Sleeps, and gives the span that it slept through.
pub fn pass(seconds: Seconds) -> Range<Seconds> {
    let start = now();
    std::thread::sleep(Duration::from_secs_f64(seconds.max(0.0)));
    start..start + seconds
}

/// Polls until `done`, for at most `patience`.
pub fn wait_for(
    what: &str,
    patience: Seconds,
    mut done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = now() + patience;
    while !done()? {
        ensure!(now() < deadline, "waited {patience} s for {what}");
        pass(0.02);
    }
    Ok(())
}

/// Runs `work`, and then tells the threads beside it to end. A scope would otherwise wait for ever after a panic.
pub fn then_end<T>(is_over: &AtomicBool, work: impl FnOnce() -> T) -> T {
    scopeguard::defer! { is_over.store(true, Relaxed) }
    work()
}
