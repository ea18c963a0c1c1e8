//! What repeated measurements say together.

use std::fmt;

/// The results of several runs, shown as their median and range.
#[derive(Clone, Debug, Default)]
pub struct Spread(pub Vec<f64>);

impl Spread {
    pub fn median(&self) -> f64 {
        quantile(&mut self.0.clone(), 0.5)
    }

    pub fn least(&self) -> f64 {
        quantile(&mut self.0.clone(), 0.0)
    }

    pub fn most(&self) -> f64 {
        quantile(&mut self.0.clone(), 1.0)
    }

    /// Each run as a multiple of the run beside it in `other`.
    pub fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(one, other)| one / other).collect()
    }

    pub fn times(&self, factor: f64) -> Self {
        self.0.iter().map(|one| one * factor).collect()
    }
}

impl FromIterator<f64> for Spread {
    fn from_iter<T: IntoIterator<Item = f64>>(runs: T) -> Self {
        Self(runs.into_iter().collect())
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        let [median, least, most] = [self.median(), self.least(), self.most()];
        let text = format!("{median:.digits$} ({least:.digits$} to {most:.digits$})");
        write!(f, "{text:width$}", width = f.width().unwrap_or(0))
    }
}

/// Infinite if there are no values.
pub fn quantile(values: &mut [f64], part: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::INFINITY };
    let index = last.min((values.len() as f64 * part) as usize);
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

/// A statistic of `rounds`, and the ends of its 95% confidence interval, by the bootstrap.
pub fn with_confidence<T>(rounds: &[T], statistic: impl Fn(&[&T]) -> f64) -> [f64; 3] {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut draw = |_| Vec::from_iter(rounds.iter().map(|_| &rounds[rng.usize(..rounds.len())]));
    let mut estimates = Vec::from_iter((0..1000).map(|nth| statistic(&draw(nth))));
    let whole = statistic(&Vec::from_iter(rounds));
    [whole, quantile(&mut estimates, 0.025), quantile(&mut estimates, 0.975)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_about_two_standard_errors_each_way() {
        let rounds = Vec::from_iter((0..400).map(|nth| f64::from(nth % 2)));
        let [mean, low, high] =
            with_confidence(&rounds, |some| some.iter().copied().sum::<f64>() / 400.0);
        assert!(mean == 0.5 && (0.44..0.46).contains(&low) && (0.54..0.56).contains(&high));
        assert_eq!(format!("{:.1}", Spread(vec![3.0, 1.0, 2.0])), "2.0 (1.0 to 3.0)");
    }
}
