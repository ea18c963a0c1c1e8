//! Works out and checks a class's numbers.

use std::time::Duration;

use super::file::{self, Both};
use super::place::{Place, Problem};
use super::protect;
use super::rate::{Amount, Part};
use crate::model::*;

/// HTB does not save up for longer.
const LONGEST_BURST: Duration = Duration::from_secs(60);

const OTHER_SCOPE: &str = "this is a percentage of a rate with another `scope`: write a rate here";

/// The numbers that a class has in the file.
#[derive(Clone, Copy, Default)]
pub struct Stated<'a> {
    pub reservation: Option<&'a Both<Part>>,
    pub limit: Option<&'a Both<Part>>,
    pub soft_limit: Option<&'a Both<Part>>,
    pub burst: Option<&'a Both<Amount>>,
}

impl Stated<'_> {
    /// Turns percentages into rates. The parent's numbers must be in `policy`.
    pub fn resolve(&self, policy: &Policy, id: ClassId, place: &Place) -> Result<Terms, Problem> {
        let (mut terms, parent) = (Terms::default(), policy[id].parent.map(|id| &policy[id]));
        for direction in Direction::BOTH {
            let usable = policy.usable(direction);
            let part = |both: Option<&Both<Part>>| both?.get(direction);
            let limit = parent.and_then(|parent| parent.terms.limit[direction]);
            let soft = parent.and_then(|parent| parent.terms.soft_limit[direction]).or(limit);
            let keys = [
                ("reservation", self.reservation, Some(Rate::ZERO)),
                ("limit", self.limit, limit),
                ("soft_limit", self.soft_limit, soft),
            ];
            for (key, stated, parents) in keys {
                // The capacity is one broker's.
                let of = parents.and(parent).map_or(Scope::Broker, |parent| parent.scope);
                if matches!(part(stated), Some(Part::Percent(_))) && of != policy[id].scope {
                    return Err(place.key(key).problem(OTHER_SCOPE));
                }
            }
            if let Some(part) = part(self.reservation) {
                let whole = parent.map_or(usable, |parent| parent.terms.reservation[direction]);
                if let (Part::Percent(_), Rate::ZERO, Some(parent)) = (part, whole, parent) {
                    return Err(place.key("reservation").problem(format!(
                        "this is a percentage of the {direction} reservation of `{}`, which states none: \
                         give it one, or write a rate here",
                        parent.path
                    )));
                }
                terms.reservation[direction] = part.of(whole);
            }
            terms.limit[direction] = part(self.limit).map(|part| part.of(limit.unwrap_or(usable)));
            terms.soft_limit[direction] =
                part(self.soft_limit).map(|part| part.of(soft.unwrap_or(usable)));
            terms.burst[direction] =
                self.burst.and_then(|both| both.get(direction)).map(|one| one.0);
        }
        Ok(terms)
    }
}

pub fn check(class: &Class, place: &Place) -> Result<(), Problem> {
    let (path, terms) = (&class.path, &class.terms);
    for direction in Direction::BOTH {
        let (reserved, limit) = (terms.reservation[direction], terms.limit[direction]);
        if Rate::ZERO < reserved && reserved < MIN_RATE {
            return Err(place.key("reservation").problem(format!(
                "the {direction} reservation of `{path}`, {reserved}, is below the least, {MIN_RATE}: is its unit missing?"
            )));
        }
        for (key, cap) in [("limit", limit), ("soft_limit", terms.soft_limit[direction])] {
            let Some(cap) = cap else { continue };
            let fault = if cap < reserved {
                format!(
                    "below its reservation, {reserved}: raise the limit or lower the reservation"
                )
            } else if cap < MIN_RATE {
                format!("below the least, {MIN_RATE}: raise it, or leave it out for no limit")
            } else if let Some(limit) = limit.filter(|limit| cap > *limit) {
                format!("above its limit, {limit}, which always holds: lower it, or leave it out")
            } else {
                continue;
            };
            return Err(place
                .key(key)
                .problem(format!("the {direction} {key} of `{path}`, {cap}, is {fault}")));
        }
        if let (Some(burst), Some(limit)) = (terms.burst[direction], limit)
            && burst > limit.during(LONGEST_BURST)
        {
            return Err(place.key("burst").problem(format!(
                "the {direction} burst of `{path}`, {burst}, is more than a minute of its limit: write at most {}",
                limit.during(LONGEST_BURST)
            )));
        }
    }
    let has_effect = |one| terms.burst[one].is_some() && terms.limit[one].is_some();
    if terms.burst != PerDirection::default() && !Direction::BOTH.into_iter().any(has_effect) {
        return Err(place.key("burst").problem(format!(
            "`burst` is how far `{path}` may run ahead of its `limit`, and it has none there: add one"
        )));
    }
    Ok(())
}

/// None for `each: none`.
pub fn each(
    policy: &Policy,
    id: ClassId,
    written: &file::Each,
    place: &Place,
) -> Result<Option<Each>, Problem> {
    let words: Vec<_> = match &written.by {
        Some(keys) => keys.0.iter().map(|key| key.0.as_str()).collect(),
        None => vec!["application"],
    };
    let rates = [written.request_rate, written.connection_rate, written.mutation_rate];
    if let (["none" | "false"], None, [None, None, None]) = (&words[..], &written.limit, rates) {
        return Ok(None);
    }
    let known = EachKey::ALL.map(|key| key.to_string());
    let unknown = |word: &str| {
        place.problem(format!(
            "a class cannot be divided by {word:?}: use {}, or `each: none`",
            known.join(", ")
        ))
    };
    let key = |word: &&str| {
        known
            .iter()
            .position(|key| key == word)
            .map(|at| EachKey::ALL[at])
            .ok_or_else(|| unknown(word))
    };
    let by: Vec<_> = words.iter().map(key).collect::<Result<_, _>>()?;
    if by.is_empty() {
        return Err(unknown(""));
    }

    let mut limit = PerDirection::default();
    for direction in Direction::BOTH {
        let stated = written.limit.as_ref().and_then(|both| both.get(direction));
        let rate = stated.map(|part| copy_limit(policy, id, direction, part));
        limit[direction] = rate.transpose().map_err(|why| place.key("limit").problem(why))?;
    }
    let frequencies = protect::frequencies(rates, place)?;
    Ok(Some(Each { frequencies, ..Each::new(by, limit) }))
}

pub fn copy_limit(
    policy: &Policy,
    id: ClassId,
    direction: Direction,
    stated: Part,
) -> Result<Rate, String> {
    if matches!(stated, Part::Percent(_)) && policy[id].scope == Scope::Cluster {
        return Err(OTHER_SCOPE.into());
    }
    let rate = stated.of(policy[id].terms.limit[direction].unwrap_or(policy.usable(direction)));
    if rate < MIN_RATE {
        return Err(format!(
            "the {direction} limit of each copy of `{}`, {rate}, is below the least, {MIN_RATE}: raise it",
            policy[id].path
        ));
    }
    Ok(rate)
}
