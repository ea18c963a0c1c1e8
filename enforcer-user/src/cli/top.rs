use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::{ask, block_on};
use crate::daemon::control::Request;
use crate::model::{Contents, Snapshot};
use crate::report;

#[derive(Args)]
pub struct Top {
    /// How often the figures are renewed, such as 500ms or 5s.
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!((200..=3_600_000).contains(&interval.as_millis()), "give from 200ms to 1h");
    Ok(interval)
}

enum News {
    Input(std::io::Result<Event>),
    Status(Box<Result<Snapshot>>),
    Contents(String, Contents),
}

impl Top {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        ensure!(
            std::io::stdout().is_terminal(),
            "`top` needs a terminal: `status` prints the same figures"
        );
        let top = report::Top::new(ask(state_dir, &Request::Status)?);
        let shown = ratatui::try_init()
            .map_err(Into::into)
            .and_then(|mut terminal| block_on(self.show(&mut terminal, top, state_dir.into())));
        let _ = ratatui::try_restore();
        shown
    }

    /// The daemon is asked on another thread, so that no key waits for it.
    async fn show(
        self,
        terminal: &mut DefaultTerminal,
        mut top: report::Top,
        state_dir: PathBuf,
    ) -> Result<()> {
        let ((tell, mut news), (open, opened)) = (mpsc::channel(64), channel());
        let keys = tell.clone();
        std::thread::spawn(move || while keys.blocking_send(News::Input(event::read())).is_ok() {});
        std::thread::spawn(move || poll(&state_dir, self.interval, &opened, &tell));
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        loop {
            if news.is_empty() {
                terminal.draw(|frame| top.draw(frame))?;
            }
            let next = tokio::select! {
                next = news.recv() => next,
                _ = terminate.recv() => None,
                _ = interrupt.recv() => None,
            };
            match next {
                None => return Ok(()),
                Some(News::Status(snapshot)) => {
                    top.update(snapshot.map_err(|error| format!("{error:#}")))
                }
                Some(News::Contents(path, contents)) => top.fill(&path, contents),
                Some(News::Input(event)) => {
                    let Some(key) = event?.as_key_press_event() else { continue };
                    if key.code == KeyCode::Char('q')
                        || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
                    {
                        return Ok(());
                    }
                    let before = top.opened().map(String::from);
                    top.press(key.code);
                    if top.opened() != before.as_deref() {
                        open.send(top.opened().map(String::from))?;
                    }
                }
            }
        }
    }
}

/// `opened` tells each time that another class's contents are wanted, or none.
fn poll(
    state_dir: &Path,
    interval: Duration,
    opened: &Receiver<Option<String>>,
    news: &mpsc::Sender<News>,
) -> Option<()> {
    let (mut path, mut due) = (None, Instant::now() + interval);
    loop {
        match opened.recv_timeout(due - Instant::now()) {
            Ok(new) => path = opened.try_iter().last().unwrap_or(new),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => {
                due = Instant::now() + interval;
                news.blocking_send(News::Status(ask(state_dir, &Request::Status).into())).ok()?;
            }
        }
        if let Some(path) = path.clone()
            && let Ok(contents) = ask(state_dir, &Request::Contents(path.clone()))
        {
            news.blocking_send(News::Contents(path, contents)).ok()?;
        }
    }
}
