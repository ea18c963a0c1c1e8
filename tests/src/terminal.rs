//! `top` in a real terminal: a tmux of the lab's own.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::clock::wait_for;
use crate::enforcer;
use crate::lab::Lab;
use crate::process::Process;

pub struct Terminal<'a> {
    lab: &'a Lab,
    _server: Process,
}

fn tmux(lab: &Lab) -> Command {
    let mut tmux = lab.broker.command("tmux");
    tmux.args(["-u", "-f", "/dev/null", "-S"])
        .arg(lab.path("tmux"))
        .env("LC_ALL", "C.UTF-8")
        .env_remove("NO_COLOR");
    tmux
}

impl<'a> Terminal<'a> {
    /// Afterwards the screen shows how it ended, and the terminal's settings.
    pub fn top(lab: &'a Lab, (width, height): (u16, u16), has_colour: bool) -> Result<Self> {
        let server =
            Process::spawn(tmux(lab).arg("-D").stdin(Stdio::null()), lab.path("tmux.log"))?;
        let terminal = Self { lab, _server: server };
        wait_for("tmux", 10.0, || Ok(terminal.run(&["-N", "set", "-g", "status", "off"]).is_ok()))?;
        let script = r#""$0" top --state-dir "$1"; echo "ended with $?"; stty -a; read _"#;
        let (width, height, state) =
            (width.to_string(), height.to_string(), lab.path("state").display().to_string());
        let colour = if has_colour { "NO_COLOR=" } else { "NO_COLOR=1" };
        terminal.run(&[
            "new-session",
            "-d",
            "-x",
            &width,
            "-y",
            &height,
            "env",
            colour,
            "sh",
            "-c",
            script,
            &enforcer::binary()?,
            &state,
        ])?;
        terminal.await_text("q quit").map(|_| terminal)
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        let output = tmux(self.lab).args(args).output()?;
        ensure!(
            output.status.success(),
            "tmux {args:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// By tmux's name for it, such as `Enter`.
    pub fn press(&self, key: &str) -> Result<()> {
        self.run(&["send-keys", key]).map(drop)
    }

    pub fn resize(&self, (width, height): (u16, u16)) -> Result<()> {
        self.run(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]).map(drop)
    }

    pub fn screen(&self) -> Result<String> {
        self.run(&["capture-pane", "-p"])
    }

    /// With the escapes for its colours.
    pub fn coloured(&self) -> Result<String> {
        self.run(&["capture-pane", "-p", "-e"])
    }

    /// Gives the screen.
    pub fn await_text(&self, text: &str) -> Result<String> {
        let mut screen = String::new();
        let found = wait_for(&format!("{text:?}"), 10.0, || {
            screen = self.screen()?;
            Ok(screen.contains(text))
        });
        found.with_context(|| screen.clone()).map(|()| screen)
    }
}
