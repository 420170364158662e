//! The median and the range of repeated measurements.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Summary {
    /// `None` if there are no samples.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (&min, &max) = sorted.first().zip(sorted.last())?;
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { median, min, max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_count_has_its_middle_sample_as_the_median() {
        let summary = Summary::of([9.0, 1.0, 2.0]);
        assert_eq!(
            summary,
            Some(Summary {
                median: 2.0,
                min: 1.0,
                max: 9.0
            })
        );
    }

    #[test]
    fn an_even_count_has_its_median_between_the_middle_samples() {
        assert_eq!(Summary::of([4.0, 1.0, 2.0, 100.0]).unwrap().median, 3.0);
    }

    #[test]
    fn no_samples_have_no_summary() {
        assert_eq!(Summary::of([]), None);
    }
}
