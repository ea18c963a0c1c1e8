//! Places in the file, and problems at them.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Key(String),
    Item(usize),
}

/// A path from the top of the document, such as `classes[0].limit`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place(pub Vec<Step>);

impl Place {
    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub fn item(&self, index: usize) -> Self {
        self.then(Step::Item(index))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    /// What the `word` under this place's `key` stands for.
    pub fn choice<T: Copy>(
        &self,
        key: &str,
        word: &str,
        choices: &[(&str, T)],
    ) -> Result<T, Problem> {
        let found = choices.iter().find(|(known, _)| *known == word);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let mut words: Vec<_> = choices.iter().map(|(known, _)| format!("`{known}`")).collect();
            let last = words.pop().unwrap_or_default();
            let others = words.join(", ");
            self.key(key).problem(format!("`{key}` cannot be {word:?}: write {others} or {last}"))
        })
    }

    pub fn problem(&self, message: impl fmt::Display) -> Problem {
        Problem { place: self.clone(), message: message.to_string() }
    }
}

#[derive(Debug)]
pub struct Problem {
    pub place: Place,
    pub message: String,
}

impl Problem {
    pub fn describe(&self, line: Option<usize>) -> String {
        match line {
            Some(line) => format!("line {line}: {}", self.message),
            None => self.message.clone(),
        }
    }
}
