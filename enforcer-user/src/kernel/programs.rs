//! Loads and attaches the tc programs.

use anyhow::{Context, Result, anyhow};
use aya::programs::tc::{SchedClassifierLinkId, TcAttachOptions};
use aya::programs::{LinkOrder, ProgramError, SchedClassifier, TcAttachType};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{Events, Maps};

static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("TC_OBJECT"));

const INGRESS: &str = "ke_ingress";
const EGRESS: &str = "ke_egress";
const RETURN: &str = "ke_return";

/// A refused program's log runs to megabytes, and only its end says why.
const VERIFIER_LINES: usize = 12;

/// Dropping this detaches the programs.
pub struct Programs {
    ebpf: Ebpf,
    steering: Vec<(&'static str, SchedClassifierLinkId)>,
}

impl Programs {
    pub fn load() -> Result<(Self, Maps, Events, Log)> {
        let mut ebpf =
            EbpfLoader::new().btf(None).load(OBJECT).context("cannot create the BPF maps")?;
        let logger = EbpfLogger::init(&mut ebpf)?;
        // SAFETY: the logger owns its descriptor, and never swaps it.
        let logger = unsafe { AsyncFd::register_with_interest(logger, Interest::READABLE) };
        let log = Log(logger.map_err(std::io::Error::from)?);
        let mut programs = Self { ebpf, steering: Vec::new() };
        // Verifying is most of the start-up, so the programs go through it side by side.
        std::thread::scope(|scope| {
            let load = |(name, program): (_, _)| {
                scope.spawn(move || {
                    <&mut SchedClassifier>::try_from(program)?
                        .load()
                        .map_err(|error| refusal(name, error))
                })
            };
            let loading: Vec<_> = programs.ebpf.programs_mut().map(load).collect();
            loading
                .into_iter()
                .try_for_each(|thread| thread.join().expect("loading does not panic"))
        })?;
        let (maps, events) = (Maps::take(&mut programs.ebpf)?, Events::take(&mut programs.ebpf)?);
        Ok((programs, maps, events, log))
    }

    pub fn get(&mut self, name: &str) -> Result<&mut SchedClassifier> {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
    }

    /// The way back comes first, so that no packet sets out before it exists.
    pub(super) fn attach(&mut self, interface: &str, far_end: &str) -> Result<()> {
        for (name, device, hook) in [
            (RETURN, far_end, TcAttachType::Ingress),
            (EGRESS, interface, TcAttachType::Egress),
            (INGRESS, interface, TcAttachType::Ingress),
        ] {
            // First in line, since a program before ours could end the chain. Ours never do.
            let link = self.get(name)?.attach_with_options(
                device,
                hook,
                TcAttachOptions::TcxOrder(LinkOrder::first()),
            );
            let link = link.with_context(|| {
                format!("cannot attach to {device} (tcx needs Linux 6.6 or later)")
            })?;
            self.steering.extend((name != RETURN).then_some((name, link)));
        }
        Ok(())
    }

    /// Detaches from the interface. Packets that are still queued find their way back.
    pub(super) fn stop_steering(&mut self) -> Result<()> {
        for (name, link) in std::mem::take(&mut self.steering) {
            self.get(name)?.detach(link)?;
        }
        Ok(())
    }
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let log = verifier_log.to_string();
    let lines: Vec<_> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(VERIFIER_LINES)..].join("\n");
    anyhow!(
        "the kernel refused the program {name}, which needs Linux 6.6 or later: {io_error}\n{tail}"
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
