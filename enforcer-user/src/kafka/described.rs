//! Reads what `kafka-configs.sh --describe` prints of quotas.
//!
//! No error repeats a line, since unrelated input may hold secrets.

use crate::model::{BYTE_RATE_KEYS, Entity, Quotas, Who};

const STARTS: [&str; 2] = ["Quota configs for ", "Configs for "];
/// What it prints of users beside their quotas.
const IGNORED: [&str; 2] =
    ["SCRAM credential configs for ", "Error retrieving SCRAM credential configs for "];
const CUT_SHORT: &str = "is it cut short?";
const USE_CLUSTER: &str = "read the quotas from the cluster, with `--bootstrap`";

/// Also gives what may be wrong with input that was taken.
pub fn described_quotas(text: &str) -> Result<(Quotas, Option<String>), String> {
    let (mut quotas, mut doubt) = (Quotas::new(), None);
    for (whole, number) in text.split_inclusive('\n').zip(1..) {
        // Joined files may each start with a byte order mark.
        let (line, is_ended) = (whole.trim_start_matches('\u{feff}').trim(), whole.ends_with('\n'));
        if !line.is_empty() && !IGNORED.iter().any(|start| line.starts_with(start)) {
            add(&mut quotas, line, is_ended).map_err(|why| format!("line {number}: {why}"))?;
        }
        if !is_ended && !line.is_empty() {
            doubt = Some(format!(
                "line {number} has no line ending: if the input was cut there, quotas are missing"
            ));
        }
    }
    if quotas.is_empty() {
        return Err("there is no quota in it: give it what `kafka-configs.sh --describe --entity-type users` prints".into());
    }
    Ok((quotas, doubt))
}

fn add(quotas: &mut Quotas, line: &str, is_ended: bool) -> Result<(), String> {
    let rest = STARTS.iter().find_map(|start| line.strip_prefix(start));
    let rest = rest.ok_or("it does not start with `Quota configs for`, as the quotas that `kafka-configs.sh --describe` prints do")?;
    let (names, values) = rest.rsplit_once(" are ").ok_or_else(|| {
        format!("it has no values: {CUT_SHORT} If a name has a line break, {USE_CLUSTER}")
    })?;
    let known = quotas.entry(entity(names)?).or_default();
    let mut pairs = values.split(',').peekable();
    while let Some(pair) = pairs.next() {
        let is_key =
            |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let (key, text) =
            (pair.trim().split_once('=').filter(|(key, _)| is_key(key))).ok_or_else(|| {
                format!("it has something else than a quota's key and value: {CUT_SHORT}")
            })?;
        let is_bytes = key == BYTE_RATE_KEYS.produce || key == BYTE_RATE_KEYS.fetch;
        let may_go_on = !is_ended && pairs.peek().is_none();
        // `1.0` is also how `1.0E7` starts.
        let is_whole =
            |value: &f64| !(is_bytes && value.fract() != 0.0 || may_go_on && *value < 10.0);
        let value = java_double(text).filter(is_whole);
        let value = value.ok_or_else(|| {
            format!("the value of {key} is not a whole one of Kafka's: {CUT_SHORT}")
        })?;
        if known.insert(key.into(), value).is_some_and(|before| before != value) {
            return Err(format!("an earlier line gives the same entity another {key}"));
        }
    }
    Ok(())
}

/// Java always prints a point and a digit after it, and an exponent from ten million on.
fn java_double(text: &str) -> Option<f64> {
    let value: f64 = text.parse().ok()?;
    let is_complete = text.split_once('.')?.1.starts_with(|c: char| c.is_ascii_digit());
    let may_have_exponent = !(1e-3..1e7).contains(&value);
    (is_complete && value.is_finite() && value >= 0.0 && (may_have_exponent || !text.contains('E')))
        .then_some(value)
}

fn who(text: &str, kind: &str) -> Option<Who> {
    if text.strip_prefix("the default ") == Some(kind) {
        return Some(Who::Each);
    }
    let name = text.strip_prefix(kind)?.strip_prefix(" '")?.strip_suffix('\'')?;
    Some(Who::Named(name.into()))
}

/// Names are not escaped, so a user's could hold what looks like the start of a client id.
fn entity(text: &str) -> Result<Entity, String> {
    let (user, client) = (|text| who(text, "user-principal"), |text| who(text, "client-id"));
    let mut pairs = text.match_indices(", ").filter_map(|(at, _)| {
        let (first, second) = (&text[..at], &text[at + 2..]);
        let is_pair = second.starts_with("client-id '") || second == "the default client-id";
        is_pair.then(|| {
            Some(Entity { user: user(first)?, client_id: client(second)?, ip: Who::Any })
        })?
    });
    let alone = || {
        (user(text).map(|user| Entity { user, ..Entity::default() }))
            .or_else(|| client(text).map(|client_id| Entity { client_id, ..Entity::default() }))
            .or_else(|| who(text, "ip").map(|ip| Entity { ip, ..Entity::default() }))
    };
    match (pairs.next(), pairs.next()) {
        (Some(_), Some(_)) => Err(format!("its names can be read in two ways: {USE_CLUSTER}")),
        (pair, _) => pair
            .or_else(alone)
            .ok_or_else(|| format!("it names no user, client id or address: {CUT_SHORT}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "Quota configs for user-principal 'CN=o'neil, O=we are', the default client-id are request_percentage=12.5, producer_byte_rate=1.048576E7
SCRAM credential configs for user-principal 'a' are SCRAM-SHA-256=iterations=4096
Quota configs for the default user-principal, client-id 'a, b' are consumer_byte_rate=2048.0, producer_byte_rate=1.0E10
Configs for ip '10.0.0.1' are connection_creation_rate=5.0
";

    #[test]
    fn odd_names_read_alike_however_the_file_was_saved() {
        let (quotas, doubt) = described_quotas(TEXT).unwrap();
        let shown: Vec<_> = quotas
            .iter()
            .map(|(entity, values)| format!("{entity} {:?}", values.values()))
            .collect();
        assert_eq!(
            shown,
            [
                r#"user "CN=o\'neil, O=we are" with the default client id [10485760.0, 12.5]"#,
                r#"the default user with client id "a, b" [2048.0, 10000000000.0]"#,
                r#"address "10.0.0.1" [5.0]"#,
            ]
        );
        let windows = format!("\u{feff}{}\r\n", TEXT.replace('\n', " \r\n"));
        assert_eq!(described_quotas(&windows.repeat(2)), Ok((quotas, doubt)));
    }

    #[test]
    fn no_cut_gives_a_wrong_value_or_goes_unsaid() {
        let whole = described_quotas(TEXT).unwrap().0;
        for cut in (1..TEXT.len()).map(|end| &TEXT[..end]).filter(|cut| !cut.ends_with('\n')) {
            let line = format!("line {}", cut.lines().count());
            match described_quotas(cut) {
                Err(why) => assert!(why.starts_with(&line), "{cut}: {why}"),
                Ok((quotas, doubt)) => {
                    assert!(doubt.unwrap().starts_with(&line));
                    for (entity, values) in quotas {
                        assert!(
                            values.iter().all(|(key, value)| !key.ends_with("byte_rate")
                                || whole[&entity][key] == *value),
                            "{cut}"
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn other_input_is_refused_with_its_line_and_is_not_repeated() {
        for (line, why) in [
            ("Dynamic configs for topic secret are:", "does not start with"),
            (
                "Quota configs for user-principal 'a' are SCRAM-SHA-256=salt=secret",
                "something else",
            ),
            ("Quota configs for user-principal 'a' are producer_byte_rate=1024", "cut short"),
            (
                "Quota configs for user-principal 'a', client-id 'b', client-id 'c' are x=1.0",
                "two ways",
            ),
            ("Quota configs for ip '10.0.0.1' are connection_creation_rate=6.0", "an earlier line"),
            ("Quota configs for topic 'secret' are producer_byte_rate=1024.0", "names no user"),
        ] {
            let error = described_quotas(&format!("{TEXT}{line}\n")).unwrap_err();
            assert!(
                error.starts_with("line 5: ") && error.contains(why) && !error.contains("secret"),
                "{error}"
            );
        }
        assert!(described_quotas("\n").unwrap_err().contains("no quota"));
    }
}
