//! A real Prometheus on the broker's machine, and plain requests to the daemon's endpoint.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::lab::Lab;
use crate::process::Process;
use crate::setting;

pub const PORT: u16 = 9469;
/// The line for the daemon's file.
pub const METRICS: &str = "metrics: 127.0.0.1:9469\n";
pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Gives the status and the body.
pub fn get(lab: &Lab, port: u16, path: &str) -> Result<(u16, String)> {
    let (mut socket, mut answer) =
        (lab.broker.enter(|| Ok(TcpStream::connect(("127.0.0.1", port))?))?, String::new());
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    socket.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.into()))
}

/// Runs in the repository, must succeed, and gives what it has printed.
pub fn promtool(lab: &Lab, args: &[&str], input: &str) -> Result<String> {
    std::fs::write(lab.path("promtool.in"), input)?;
    let mut command = lab.broker.command(Path::new(&setting("LAB_PROMETHEUS")?).join("promtool"));
    let output = command
        .args(args)
        .current_dir(REPOSITORY)
        .stdin(std::fs::File::open(lab.path("promtool.in"))?)
        .output()?;
    ensure!(
        output.status.success(),
        "promtool {args:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    Ok(String::from_utf8(output.stdout)?)
}

pub struct Prometheus<'a> {
    lab: &'a Lab,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    /// With the shipped file, which it changes only to scrape the lab, and often.
    pub fn start(lab: &'a Lab) -> Result<Self> {
        let dir = format!("{REPOSITORY}/configs/prometheus");
        let mut config: Value =
            serde_yaml::from_str(&std::fs::read_to_string(format!("{dir}/prometheus.yaml"))?)?;
        config["rule_files"][0] = format!("{dir}/alerts.yaml").into();
        config["scrape_configs"][0]["scrape_interval"] = "500ms".into();
        config["scrape_configs"][0]["static_configs"][0]["targets"] =
            [format!("127.0.0.1:{PORT}")].into();
        std::fs::write(lab.path("prometheus.yaml"), config.to_string())?;
        let mut command =
            lab.broker.command(Path::new(&setting("LAB_PROMETHEUS")?).join("prometheus"));
        command.args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=tsdb",
            "--web.listen-address=127.0.0.1:9090",
        ]);
        let process = Process::spawn(
            command.current_dir(lab.path("")).stdout(Stdio::null()),
            lab.path("prometheus.log"),
        )?;
        Ok(Self { lab, _process: process })
    }

    /// The value of each series.
    pub fn query(&self, expression: &str) -> Result<Vec<f64>> {
        let answer = promtool(
            self.lab,
            &["query", "instant", "-o", "json", "http://127.0.0.1:9090", expression],
            "",
        )?;
        let value =
            |series: &Value| Ok(series["value"][1].as_str().context("no value")?.parse()?);
        serde_json::from_str::<Vec<Value>>(&answer)?.iter().map(value).collect()
    }
}
