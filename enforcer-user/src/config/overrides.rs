//! Puts overrides into a file, and then checks that as if they had been written there.

use super::file::{self, Both, File, Weight};
use super::rate::Part;
use super::scalar::Scalar;
use super::tree::{DEFAULT, SYSTEM};
use super::{Source, terms, validate};
use crate::model::{Direction, Override, Policy, Setting};

impl Source {
    /// Later ones go over earlier ones.
    pub fn with(&self, overrides: &[Override]) -> Result<Policy, String> {
        let (mut file, mut of_copies) = (self.file.clone(), Vec::new());
        for one in overrides {
            of_copies.extend(edit(&mut file, one)?.map(|label| (label, one)));
        }
        let mut policy = validate::policy(&file).map_err(|problem| problem.message)?;
        of_copies.into_iter().try_for_each(|(label, one)| edit_copy(&mut policy, label, one))?;
        Ok(policy)
    }

    /// With as many as fit, if any does. Also gives, for each, why it does not.
    pub fn with_those_that_fit(
        &self,
        overrides: &[Override],
    ) -> (Option<Policy>, Vec<Option<String>>) {
        // What one command has set may be right only together.
        let commands: Vec<_> =
            overrides.chunk_by(|a, b| (&a.class, a.until) == (&b.class, b.until)).collect();
        let (mut fits, mut problems, mut policy) =
            (vec![false; commands.len()], vec![None; commands.len()], None);
        // Halving finds the few that do not fit without building a policy for each.
        let (mut to_try, mut refused) = (vec![Vec::from_iter(0..commands.len())], Vec::new());
        while let Some(mut some) = to_try.pop_if(|some| !some.is_empty()) {
            let chosen = (0..commands.len()).filter(|nth| fits[*nth] || some.contains(nth));
            match self.with(&Vec::from_iter(chosen.flat_map(|nth| commands[nth]).cloned())) {
                Ok(fitted) => {
                    some.into_iter().for_each(|nth| (fits[nth], problems[nth]) = (true, None));
                    policy = Some(fitted);
                }
                Err(_) if some.len() > 1 => to_try.extend([some.split_off(some.len() / 2), some]),
                Err(why) => {
                    // It gets a second try after the rest, since it may need a later one.
                    let is_first_try = problems[some[0]].replace(why).is_none();
                    refused.extend(is_first_try.then_some(some));
                }
            }
            if to_try.is_empty() {
                to_try.append(&mut refused);
            }
        }
        (
            policy,
            commands
                .iter()
                .zip(problems)
                .flat_map(|(command, why)| vec![why; command.len()])
                .collect(),
        )
    }
}

fn unknown(path: &str) -> String {
    format!("there is no class `{path}`: `kafka-enforcer status` lists them")
}

fn rate(one: &Override) -> Result<Option<Part>, String> {
    (one.value != "none").then(|| one.value.parse()).transpose()
}

fn weight(one: &Override) -> Result<Weight, String> {
    one.value.parse().map(Scalar)
}

fn set_rate(both: &mut Option<Both<Part>>, one: &Override) -> Result<(), String> {
    *both = Some(Both::with(both.as_ref(), one.direction, rate(one)?));
    Ok(())
}

/// If the path goes on below a class without children, gives that rest of it, and changes nothing.
fn edit<'a>(file: &mut File, one: &'a Override) -> Result<Option<&'a str>, String> {
    let Some(path) = one.class.as_deref() else {
        file.mode = Some(Scalar(one.value.clone()));
        return Ok(None);
    };
    if let Some((SYSTEM, name)) = path.split_once('/') {
        return edit_system(file.system.get_or_insert_default(), name, one).map(|()| None);
    }
    let (mut level, mut rest) = (&mut file.classes.0, path);
    let class = loop {
        let (name, below) =
            rest.split_once('/').map_or((rest, None), |(name, below)| (name, Some(below)));
        if name == DEFAULT && level.iter().all(|class| class.name.0 != DEFAULT) {
            level.push(file::Class { name: Scalar(DEFAULT.into()), ..Default::default() });
        }
        let class =
            level.iter_mut().find(|class| class.name.0 == name).ok_or_else(|| unknown(path))?;
        match below {
            None => break class,
            Some(label) if class.classes.0.is_empty() => return Ok(Some(label)),
            Some(below) => (level, rest) = (&mut class.classes.0, below),
        }
    };
    match one.setting {
        Setting::Reservation => set_rate(&mut class.reservation, one)?,
        Setting::SoftLimit => set_rate(&mut class.soft_limit, one)?,
        Setting::Weight => class.weight = Some(weight(one)?),
        Setting::Mode => return Err("the mode is that of all classes".into()),
        Setting::Limit => {
            // The burst was sized for the other limit, and would put this one off.
            class.burst = Some(Both::with(class.burst.as_ref(), one.direction, None));
            set_rate(&mut class.limit, one)?
        }
    }
    Ok(None)
}

fn edit_system(system: &mut file::System, name: &str, one: &Override) -> Result<(), String> {
    let class =
        match name {
            "control" => &mut system.control,
            "host" => &mut system.host,
            "controller" => &mut system.controller,
            "replication" => &mut system.replication,
            _ => return Err(
                "of the built-in classes, control, host, controller and replication can be changed"
                    .into(),
            ),
        };
    let class = class.get_or_insert_default();
    match one.setting {
        Setting::Reservation => set_rate(&mut class.reservation, one),
        Setting::Limit => set_rate(&mut class.limit, one),
        Setting::Weight => weight(one).map(|weight| class.weight = Some(weight)),
        other => Err(format!("a built-in class has no {other}")),
    }
}

fn edit_copy(policy: &mut Policy, label: &str, one: &Override) -> Result<(), String> {
    let path = one.class.as_deref().unwrap_or_default();
    let parent = &path[..path.len() - label.len() - 1];
    let found = policy.ids().find(|&id| policy[id].path == parent);
    let (id, each) =
        found.and_then(|id| Some((id, policy[id].each.as_ref()?))).ok_or_else(|| unknown(path))?;
    let mut terms = each.terms(label);
    match one.setting {
        Setting::Weight => terms.weight = weight(one)?.0.0 as u32,
        Setting::Limit => {
            for direction in
                one.direction.as_ref().map_or(&Direction::BOTH[..], std::slice::from_ref)
            {
                let limit = rate(one)?.map(|part| terms::copy_limit(policy, id, *direction, part));
                terms.limit[*direction] = limit.transpose()?;
            }
        }
        other => {
            return Err(format!(
                "`{path}` is a copy, which has no {other} of its own: set that of `{parent}`, or give this one a class in the file"
            ));
        }
    }
    if let Some(each) = &mut policy.classes[id.index()].each {
        each.overridden.insert(label.into(), terms);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Rate, Terms, UnixTime};

    fn source() -> Source {
        let text = "interface: e\ncapacity: 1 Gbit/s\nlisteners: 9092\nclasses:
          - { name: etl, match: { user: etl }, limit: 60 MB/s, burst: 100 MB }
          - { name: pay, classes: [{ name: a, match: { topic: a }, reservation: 30 MB/s }] }";
        crate::config::parse(text).unwrap().source
    }

    fn one(class: &str, setting: Setting, value: &str) -> Override {
        let (class, value) = (Some(class.into()), value.into());
        Override { class, setting, direction: None, value, until: UnixTime(0) }
    }

    fn terms(policy: &Policy, path: &str) -> Terms {
        policy.classes.iter().find(|class| class.path == path).unwrap().terms
    }

    #[test]
    fn an_override_takes_the_place_of_just_its_value() {
        let produce = |one| Override { direction: Some(Direction::Produce), ..one };
        let policy = source()
            .with(&[
                produce(one("etl", Setting::Limit, "1 MB/s")),
                one("pay/default", Setting::Weight, "7"),
                one("pay/a", Setting::Reservation, "none"),
                one("default/a/b", Setting::Limit, "2 MB/s"),
                produce(one("default/a/b", Setting::Limit, "none")),
                one("system/host", Setting::Limit, "5 MB/s"),
            ])
            .unwrap();
        let etl = terms(&policy, "etl");
        assert_eq!(
            (etl.limit.produce, etl.limit.fetch),
            (Some(Rate(1_000_000)), Some(Rate(60_000_000)))
        );
        assert!(etl.burst.produce.is_none() && etl.burst.fetch.is_some());
        assert_eq!(terms(&policy, "pay/default").weight, 7);
        assert_eq!(terms(&policy, "pay").reservation.fetch, Rate::ZERO);
        assert_eq!(terms(&policy, "system/host").limit.fetch, Some(Rate(5_000_000)));
        let each = policy[policy.default_class()].each.as_ref().unwrap();
        let limit = each.terms("a/b").limit;
        assert_eq!((limit.produce, limit.fetch), (None, Some(Rate(2_000_000))));
        assert_eq!(each.terms("a"), Terms::default());
    }

    #[test]
    fn it_is_refused_as_the_file_would_be() {
        for (class, setting, value, why) in [
            ("pay/a", Setting::Limit, "1 MB/s", "below its reservation"),
            ("etl", Setting::Limit, "10M", "bytes or bits"),
            ("etl", Setting::Weight, "0", "from 1 to 1000"),
            ("default", Setting::Reservation, "100 MB/s", "add up to"),
            ("default/job", Setting::Limit, "5", "below the least"),
            ("default/job", Setting::Reservation, "1 MB/s", "is a copy"),
            ("etl/job", Setting::Limit, "1 MB/s", "no class `etl/job`"),
            ("pay/b", Setting::Limit, "1 MB/s", "no class `pay/b`"),
            ("system/control", Setting::Limit, "1 MB/s", "served before all"),
        ] {
            let error = source().with(&[one(class, setting, value)]).unwrap_err();
            assert!(error.contains(why), "{class}: {error}");
        }
    }

    #[test]
    fn one_that_no_longer_fits_leaves_the_others_in_force() {
        let (policy, problems) = source().with_those_that_fit(&[
            one("gone", Setting::Limit, "1 MB/s"),
            one("pay/a", Setting::Limit, "1 MB/s"),
            one("etl", Setting::Reservation, "61 MB/s"),
            one("pay/a", Setting::Reservation, "1 MB/s"),
            one("default", Setting::Weight, "2"),
        ]);
        assert_eq!(
            Vec::from_iter(problems.iter().map(Option::is_some)),
            [true, false, true, false, false]
        );
        let policy = policy.unwrap();
        assert_eq!(terms(&policy, "pay/a").limit.fetch, Some(Rate(1_000_000)));
        assert_eq!(terms(&policy, "default").weight, 2);
    }
}
