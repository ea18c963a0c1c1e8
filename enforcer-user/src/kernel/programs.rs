//! Loads the tc programs, around the maps of an earlier daemon if there are any.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData, MapError};
use aya::programs::{ProgramError, ProgramType, SchedClassifier};
use aya::sys::{BpfHelper, is_helper_supported};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::hooks::Hook;
use super::pins::{self, Pins};
use super::{Events, Maps};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("TC_OBJECT"));

/// All maps that hold anything from one packet to the next, but the log's and a cache.
const PINNED: [&str; 22] = [
    "SEATS",
    "USERS",
    "TOPICS",
    "NAMES",
    "ASSIGNED",
    "SETTINGS",
    "PORTS",
    "DESTINATIONS",
    "PEERS",
    "GATES",
    "CALLERS",
    "WAITS",
    "CONTRACTS",
    "PATHS",
    "PRESSURES",
    "METERS",
    "TALLIES",
    "TROUBLES",
    "EVENTS",
    "FLOWS",
    "HANDSHAKES",
    "STATE",
];

/// A refused program's log runs to megabytes, and only its end says why.
const VERIFIER_LINES: usize = 12;

pub struct Programs {
    ebpf: Ebpf,
    /// In the order of [`PINNED`].
    maps: Vec<OwnedFd>,
}

impl Programs {
    pub fn load(pins: Option<&Pins>) -> Result<(Self, Maps, Events, Log)> {
        // Where no program loads, the refusal of ours says why.
        let has_ipsec = is_helper_supported(
            ProgramType::SchedClassifier,
            BpfHelper::BPF_FUNC_skb_get_xfrm_state,
        );
        let (has_ipsec, mut loader) =
            (u32::from(has_ipsec.is_ok_and(|has| has)), EbpfLoader::new());
        loader.override_global("HAS_IPSEC", &has_ipsec, true);
        for (name, path) in PINNED.iter().filter_map(|name| Some((name, pins?.map(name)))) {
            if path.exists() {
                loader.map_pin_path(name, path);
            }
        }
        let mut ebpf = loader.load(OBJECT).context("cannot create the BPF maps")?;
        let logger = EbpfLogger::init(&mut ebpf)?;
        // SAFETY: the logger owns its descriptor, and never swaps it.
        let logger = unsafe { AsyncFd::register_with_interest(logger, Interest::READABLE) };
        let log = Log(logger.map_err(std::io::Error::from)?);
        // Verifying is most of the start-up, so the programs go through it side by side.
        std::thread::scope(|scope| {
            let load = |(name, program): (_, _)| {
                scope.spawn(move || {
                    // On Linux this is for one thread. The broker's own work comes first.
                    let _ = rustix::process::nice(10);
                    <&mut SchedClassifier>::try_from(program)?
                        .load()
                        .map_err(|error| refusal(name, error))
                })
            };
            let loading: Vec<_> = ebpf.programs_mut().map(load).collect();
            loading
                .into_iter()
                .try_for_each(|thread| thread.join().expect("loading does not panic"))
        })?;
        let descriptor = |name: &&str| match ebpf.map(name) {
            Some(
                Map::Array(map)
                | Map::HashMap(map)
                | Map::LruHashMap(map)
                | Map::LpmTrie(map)
                | Map::PerCpuArray(map)
                | Map::RingBuf(map),
            ) => Ok(map.fd().as_fd().try_clone_to_owned()?),
            _ => Err(anyhow!("no map {name}")),
        };
        let descriptors = PINNED.iter().map(descriptor).collect::<Result<_>>()?;
        let programs = Self { ebpf, maps: descriptors };
        let (maps, events) = (Maps::open(&programs)?, Events::open(&programs)?);
        Ok((programs, maps, events, log))
    }

    pub fn get(&self, name: &str) -> Result<&SchedClassifier> {
        Ok(self.ebpf.program(name).with_context(|| format!("no program {name}"))?.try_into()?)
    }

    /// A hook's program, and its id.
    pub(super) fn of(&self, hook: Hook) -> Result<(BorrowedFd<'_>, u32)> {
        let program = self.get(hook.program())?;
        Ok((program.fd()?.as_fd(), program.info()?.id()))
    }

    pub(super) fn map(&self, name: &str) -> Result<MapData> {
        let index = PINNED.iter().position(|known| *known == name);
        Ok(MapData::from_fd(
            self.maps[index.with_context(|| format!("no map {name}"))?].try_clone()?,
        )?)
    }

    pub(super) fn typed<T: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<T> {
        Map::from_map_data(self.map(name)?)?.try_into().with_context(|| format!("map {name}"))
    }

    pub(super) fn pin(&self, pins: &Pins) -> Result<()> {
        PINNED
            .iter()
            .zip(&self.maps)
            .try_for_each(|(name, map)| pins::keep(map.as_fd(), &pins.map(name)))
    }
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    // Newer kernels end it with a line of statistics for each function.
    let lines: Vec<_> = log.lines().filter(|line| !line.starts_with("subprog ")).collect();
    let tail = lines[lines.len().saturating_sub(VERIFIER_LINES)..].join("\n");
    anyhow!(
        "the kernel refused the program {name}, which needs Linux 6.1 or later: {io_error}\n{tail}"
    )
}

/// What the programs log.
pub struct Log(AsyncFd<EbpfLogger<&'static dyn log::Log>>);

impl Log {
    /// Passes every record on to tracing.
    pub async fn forward(mut self) {
        while let Ok(mut ready) = self.0.readable_mut().await {
            ready.get_inner_mut().flush();
            ready.clear_ready();
        }
    }
}
