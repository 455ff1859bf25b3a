//! One scrape of a `/metrics` endpoint.

use anyhow::{Context, Result, ensure};

pub struct Metrics(pub String);

impl Metrics {
    /// The sum over the metric's series that have these labels. Fails if there is none: absent is not zero.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let values = self.values(name, labels)?;
        ensure!(!values.is_empty(), "no series of {name} has {labels:?}");
        Ok(values.iter().sum())
    }

    pub fn ensure(&self, name: &str, labels: &[(&str, &str)], expected: f64) -> Result<()> {
        let found = self.sum(name, labels)?;
        ensure!((found - expected).abs() < 1e-6, "{name} {labels:?} is {found}, not {expected}");
        Ok(())
    }

    /// The values of the metric's series that have these labels.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        for (series, value) in self.0.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' ')) {
            let has = |(key, value): &(&str, &str)| {
                ['{', ','].iter().any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            if (series.is_empty() || series.starts_with('{')) && labels.iter().all(has) {
                values.push(value.parse().with_context(|| format!("{name}{series} is {value:?}"))?);
            }
        }
        Ok(values)
    }
}
