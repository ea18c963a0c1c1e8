//! The text of `doctor`.

use crate::model::{Finding, Severity};

pub fn findings(all: &[Finding]) -> String {
    let lines = |Finding { check, severity, finding, fix }: &Finding| {
        let severity = match severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Error => "ERROR",
        };
        let fix = fix.as_ref().map(|fix| format!("{:24}fix: {fix}\n", "")).unwrap_or_default();
        format!("{severity:9}{check:15}{finding}\n{fix}")
    };
    all.iter().map(lines).collect()
}
