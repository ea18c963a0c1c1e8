//! What `import-quotas` says beside the classes. It is a script for bash, whose lines can also be copied.

use std::path::Path;

use shell_quote::Bash;

use crate::model::{BYTE_RATE_KEYS, Direction, Entity, Import, Who};

fn quoted(text: &str) -> String {
    String::from_utf8_lossy(&Bash::quote_vec(text)).into()
}

pub fn import_remarks(import: &Import, bootstrap: &[String], properties: Option<&Path>) -> String {
    // A guess might be another cluster.
    let servers = if bootstrap.is_empty() {
        r#""${BOOTSTRAP:?}""#.into()
    } else {
        quoted(&bootstrap.join(","))
    };
    let login =
        properties.map(|file| format!(" --command-config {}", quoted(&file.to_string_lossy())));
    let connect = format!("--bootstrap-server {servers}{}", login.unwrap_or_default());
    let command = |entity: &Entity, change: String| {
        let part = |(kind, who): (&str, &Who)| match who {
            // With `=`, a name may start with a dash.
            Who::Named(name) => {
                format!(" --entity-type {kind} --entity-name={}", quoted(name.raw()))
            }
            Who::Each => format!(" --entity-type {kind} --entity-default"),
            Who::Any => String::new(),
        };
        let entity = [("users", &entity.user), ("clients", &entity.client_id)].map(part).concat();
        format!("  kafka-configs.sh {connect} --alter{entity} {change}\n")
    };
    let list = |rates: &[(Direction, f64)], item: fn(&str, f64) -> String| {
        rates
            .iter()
            .map(|(direction, rate)| item(BYTE_RATE_KEYS[*direction], *rate))
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut text = format!(
        "# Classes: {}. Entities whose byte rates they replace: {}.\n",
        import.classes.len(),
        import.replaced.len()
    );
    text.extend(import.remarks.iter().map(|remark| format!("# note: {remark}\n")));
    if !import.replaced.is_empty() {
        // In these orders, no client falls to a lower default on the way.
        text += "\nset -e\ncase \"$1\" in\nremove) # Those quotas, once every broker enforces the classes.\n";
        let remove = |(entity, rates): &(_, Vec<_>)| {
            command(entity, format!("--delete-config {}", list(rates, |key, _| key.into())))
        };
        text.extend(import.replaced.iter().rev().map(remove));
        text += "  ;;\nrestore)\n";
        let restore = |(entity, rates): &(_, Vec<_>)| {
            command(
                entity,
                format!("--add-config {}", list(rates, |key, rate| format!("{key}={rate}"))),
            )
        };
        text.extend(import.replaced.iter().map(restore));
        text += "  ;;\n*) echo 'give `remove` or `restore`' >&2; false ;;\nesac\n";
    }
    text
}
