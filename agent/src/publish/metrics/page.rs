//! Writes metric families straight into the response, with no registry of series in between.
//!
//! Nothing is kept from one scrape to the next, so a pod that is gone leaves no series. The encoder escapes labels.

use std::fmt;

use numapod_node::DurationHistogram;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeLabelSet, EncodeLabelValue, LabelValueEncoder,
    NoLabelSet,
};
use prometheus_client::metrics::MetricType;

const NO_LABELS: [(&str, &str); 0] = [];

pub(super) struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    /// A gauge without labels; it has no series when the value is not known.
    pub(super) fn single(&mut self, name: &str, help: &str, value: Option<impl EncodeGaugeValue>) -> fmt::Result {
        self.gauge(name, help, value.map(|value| (NO_LABELS, value)))
    }

    pub(super) fn gauge(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// The encoder adds `_total` to the name.
    pub(super) fn counter(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, impl EncodeCounterValue)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, f64>(&value, None)
        })
    }

    pub(super) fn histogram(&mut self, name: &str, help: &str, histogram: &DurationHistogram) -> fmt::Result {
        // The encoder wants the count within each bucket, and sums them again.
        let below = std::iter::once(0).chain(histogram.buckets);
        let counts = histogram.buckets.iter().zip(below).map(|(up_to, below)| up_to - below);
        let buckets: Vec<_> = DurationHistogram::BOUNDS_SECONDS.into_iter().zip(counts).collect();
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        family.encode_histogram::<NoLabelSet>(histogram.sum.as_secs_f64(), histogram.count, &buckets, None)
    }
}

/// A label whose value is written by its `Display`.
pub(super) fn label<Value: fmt::Display>(name: &'static str, value: Value) -> [(&'static str, Shown<Value>); 1] {
    [(name, Shown(value))]
}

pub(super) struct Shown<Value>(Value);

impl<Value: fmt::Display> EncodeLabelValue for Shown<Value> {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        fmt::Write::write_fmt(encoder, format_args!("{}", self.0))
    }
}
