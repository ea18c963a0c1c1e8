//! The text of `set`, which `status` repeats.

use std::time::Duration;

use crate::model::OverrideStatus;

pub fn overrides(all: &[OverrideStatus]) -> String {
    if all.is_empty() {
        return "there is no override\n".into();
    }
    let line = |OverrideStatus { wanted, seconds_left, suspended }: &OverrideStatus| {
        let left = humantime::format_duration(Duration::from_secs(*seconds_left));
        let but =
            suspended.as_ref().map(|why| format!(", but suspended: {why}")).unwrap_or_default();
        format!("override {wanted}, for another {left}{but}\n")
    };
    all.iter().map(line).collect()
}
