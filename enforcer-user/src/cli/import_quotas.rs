use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;

use super::{block_on, print};
use crate::kafka::{Cluster, described_quotas};
use crate::model::{ClusterAccess, Quotas};
use crate::{config, engine, report};

#[derive(Args)]
pub struct ImportQuotas {
    /// What `kafka-configs.sh --describe` has printed. By default, or with `-`, standard input.
    #[arg(conflicts_with_all = ["bootstrap", "properties"])]
    file: Option<PathBuf>,
    /// Ask this cluster instead.
    #[arg(long, alias = "bootstrap-server", value_name = "HOST:PORT", value_delimiter = ',')]
    bootstrap: Vec<String>,
    /// A Kafka client's properties, for TLS and SASL.
    #[arg(long, alias = "command-config", value_name = "FILE")]
    properties: Option<PathBuf>,
}

impl ImportQuotas {
    pub fn run(self) -> Result<()> {
        let (quotas, doubt) = self.read()?;
        let mut import = engine::import(&quotas)?;
        import.remarks.splice(..0, doubt);
        let classes = config::write_classes(&import.classes)?;
        let whole = format!("interface: any\ncapacity: 1 Gbit/s\nlisteners: 9092\n{classes}");
        config::parse(&whole).map_err(|why| anyhow!("no file could hold these classes: {why}"))?;

        print(&classes)?;
        eprint!("{}", report::import_remarks(&import, &self.bootstrap, self.properties.as_deref()));
        Ok(())
    }

    fn read(&self) -> Result<(Quotas, Option<String>)> {
        if !self.bootstrap.is_empty() || self.properties.is_some() {
            let access = ClusterAccess {
                bootstrap: self.bootstrap.clone(),
                properties: self.properties.clone(),
                usage_topic: None,
            };
            return block_on(async { Ok((Cluster::new(&access)?.quotas().await?, None)) });
        }
        let path = self.file.as_ref().filter(|path| path.as_os_str() != "-");
        let name = path.map_or("standard input".into(), |path| path.display().to_string());
        let text = match path {
            Some(path) => config::read_text(
                File::open(path).with_context(|| format!("cannot read {name}"))?,
                &name,
            )?,
            None => {
                ensure!(
                    self.file.is_some() || !std::io::stdin().is_terminal(),
                    "give `--bootstrap`, or what `kafka-configs.sh --describe` prints, in a file or a pipe"
                );
                config::read_text(std::io::stdin(), &name)?
            }
        };
        described_quotas(&text).map_err(|why| anyhow!("{name}: {why}"))
    }
}
