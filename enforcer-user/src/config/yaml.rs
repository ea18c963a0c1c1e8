//! YAML with merge keys and line numbers.
//!
//! serde_yaml gives one or the other: merging needs its `Value`, which has no positions. So the
//! file is read into a `Value`, and a problem's line is found by walking the text again and failing
//! on purpose at the problem's place.

use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};
use serde_path_to_error::Segment;
use serde_yaml::Value;

use super::place::{Place, Problem, Step};

/// Counted with aliases expanded, so that a small file cannot stand for a huge one.
const MAX_NODES: usize = 500_000;
/// The scanner's time grows with the square of this.
const MAX_OPEN_BRACKETS: usize = 1000;

pub fn document(text: &str) -> Result<Value, String> {
    check_brackets(text)?;
    let explain = |error| explain(text, &error);
    walk(text, None).map_err(explain)?;
    let mut value: Value = serde_yaml::from_str(text).map_err(explain)?;
    merge(&mut value).map_err(explain)?;
    Ok(value)
}

/// Adds the likely fix to the slips that YAML's own messages leave obscure.
fn explain(text: &str, error: &serde_yaml::Error) -> String {
    let (message, number) = (error.to_string(), error.location().map_or(1, |at| at.line()));
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let fix = if line[..line.len() - line.trim_start().len()].contains('\t') {
        return format!("line {number}: YAML does not allow tabs for indentation: use spaces");
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if text.lines().take(number).any(|line| line.contains(":\u{a0}")) {
        "a colon is followed by a no-break space, so type that space again"
    } else if ["anchor", "alias", "escape character"].iter().any(|word| message.contains(word)) {
        "put a pattern that starts with `*` or has a backslash in single quotes"
    } else if message.contains("more than one document") {
        "remove the extra `---`"
    } else {
        return message;
    };
    format!("{message}: {fix}")
}

/// Refuses a name that YAML has turned into another, as it turns `1.10` into `1.1`.
pub fn check_names(text: &str, document: &Value) -> Result<(), Problem> {
    fn check(
        value: &Value,
        place: &Place,
        is_name: bool,
        words: &HashSet<&str>,
    ) -> Result<(), Problem> {
        let read = match value {
            Value::Sequence(items) => {
                return items
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, item)| check(item, &place.item(index), is_name, words));
            }
            Value::Mapping(entries) => {
                let mut keyed =
                    entries.iter().filter_map(|(key, value)| Some((key.as_str()?, value)));
                return keyed.try_for_each(|(key, value)| {
                    check(value, &place.key(key), NAMES.contains(&key), words)
                });
            }
            Value::Number(number) => number.to_string(),
            Value::Bool(value) => value.to_string(),
            _ => return Ok(()),
        };
        if is_name && !words.contains(read.as_str()) {
            return Err(place.problem(format!("YAML reads this name as {read}: put it in quotes")));
        }
        Ok(())
    }
    const NAMES: [&str; 6] = ["name", "topic", "group", "client_id", "user", "sni"];
    let words = text.split(|c: char| c.is_whitespace() || ",[]{}".contains(c)).collect();
    check(document, &Place::default(), false, &words)
}

fn check_brackets(text: &str) -> Result<(), String> {
    let mut open = 0usize;
    for byte in text.bytes() {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        if open > MAX_OPEN_BRACKETS {
            return Err(format!("more than {MAX_OPEN_BRACKETS} brackets are open at once"));
        }
    }
    Ok(())
}

/// `apply_merge` leaves behind the merge key of a map that was itself merged in.
fn merge(value: &mut Value) -> Result<(), serde_yaml::Error> {
    loop {
        let before = value.clone();
        value.apply_merge()?;
        if *value == before {
            return Ok(());
        }
    }
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let steps = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Step::Item(*index)),
            Segment::Map { key } => Some(Step::Key(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        let place = Place(steps.collect());
        let message = reword(&error.inner().to_string(), &place);
        place.problem(message)
    })
}

/// Puts serde's messages in the user's terms.
fn reword(message: &str, place: &Place) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let first = quoted.next().unwrap_or_default();
    if message.starts_with("missing field") {
        return format!("`{first}` is missing");
    }
    if !message.starts_with("unknown field") {
        let key = place.0.iter().rev().find_map(|step| match step {
            Step::Key(key) => Some(key),
            Step::Item(_) => None,
        });
        return key.map_or_else(|| message.to_owned(), |key| format!("`{key}`: {message}"));
    }
    let key = first.escape_debug();
    let known: Vec<_> = quoted.collect();
    let likeness = |candidate: &str| strsim::jaro_winkler(&first.to_lowercase(), candidate);
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(likely) if likeness(likely) > 0.8 => {
            format!("unknown key `{key}`: did you mean `{likely}`?")
        }
        _ => format!("unknown key `{key}`: the keys here are {}", known.join(", ")),
    }
}

/// The line of `place`, or of as much of it as is written out.
pub fn line_of(text: &str, place: &Place) -> Option<usize> {
    let mut prefixes = (1..=place.0.len()).rev().map(|len| &place.0[..len]);
    prefixes.find_map(|steps| Some(walk(text, Some(steps)).err()?.location()?.line()))
}

fn walk(text: &str, target: Option<&[Step]>) -> Result<(), serde_yaml::Error> {
    let nodes = Cell::new(0);
    Walker { target, seen_keys: None, nodes: &nodes }
        .deserialize(serde_yaml::Deserializer::from_str(text))
        .map(drop)
}

/// Visits a node and all below it. Fails at a repeated key, past the node limit, or at `target`.
#[derive(Clone, Copy)]
struct Walker<'a> {
    /// What is left of the way to the target, if it lies at or below this node. For a key, the
    /// way from its map.
    target: Option<&'a [Step]>,
    /// For a key, those before it in its map.
    seen_keys: Option<&'a HashSet<String>>,
    nodes: &'a Cell<usize>,
}

impl Walker<'_> {
    fn below(self, step: &Step) -> Self {
        let target = self.target.and_then(|steps| steps.strip_prefix(std::slice::from_ref(step)));
        Self { target, seen_keys: None, ..self }
    }

    fn arrive<E: de::Error>(self) -> Result<Option<String>, E> {
        self.nodes.set(self.nodes.get() + 1);
        if self.nodes.get() > MAX_NODES {
            return Err(E::custom(format!("more than {MAX_NODES} values, counting aliases")));
        }
        if self.target == Some(&[]) { Err(E::custom("here")) } else { Ok(None) }
    }
}

impl<'de> DeserializeSeed<'de> for Walker<'_> {
    /// A key's text.
    type Value = Option<String>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E: de::Error>(self $(, _: $kind)?) -> Result<Self::Value, E> {
            self.arrive()
        }
    )*};
}

impl<'de> Visitor<'de> for Walker<'_> {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value with no YAML tag (quote text that starts with `!`)")
    }

    visit_scalars!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    visit_scalars!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let Some(seen) = self.seen_keys else { return self.arrive() };
        if seen.contains(text) {
            return Err(E::custom(format!(
                "the key `{}` is given a second time",
                text.escape_debug()
            )));
        }
        self.below(&Step::Key(text.to_owned())).arrive::<E>()?;
        Ok(Some(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        self.arrive::<A::Error>()?;
        let mut index = 0;
        while items.next_element_seed(self.below(&Step::Item(index)))?.is_some() {
            index += 1;
        }
        Ok(None)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self::Value, A::Error> {
        // A lone map stands for a list of one.
        self.target =
            self.target.map(|steps| steps.strip_prefix(&[Step::Item(0)]).unwrap_or(steps));
        self.arrive::<A::Error>()?;
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key_seed(Walker { seen_keys: Some(&seen), ..self })? {
            let key = key.unwrap_or_default();
            entries.next_value_seed(self.below(&Step::Key(key.clone())))?;
            seen.insert(key);
        }
        Ok(None)
    }
}
