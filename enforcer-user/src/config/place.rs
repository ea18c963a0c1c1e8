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
