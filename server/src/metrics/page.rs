//! One page of Prometheus text, built from values that were counted elsewhere.

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use stave_protocol::stages::Distribution;

const BOUNDS_US: [u64; 16] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    1_000_000, 10_000_000,
];

/// Label names and values. A value may be any text.
pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub(super) struct Page(Vec<MetricFamily>);

impl Page {
    pub(super) fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.counters(name, help, [(Labels::new(), value as f64)]);
    }

    pub(super) fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        self.add(name, help, MetricType::COUNTER, series, |metric, value| {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        });
    }

    pub(super) fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.gauges(name, help, [(Labels::new(), value)]);
    }

    pub(super) fn gauges(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        self.add(name, help, MetricType::GAUGE, series, |metric, value| {
            let mut gauge = Gauge::default();
            gauge.set_value(value as f64);
            metric.set_gauge(gauge);
        });
    }

    pub(super) fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, &'a Distribution)>,
    ) {
        self.add(name, help, MetricType::HISTOGRAM, series, |metric, times| {
            metric.set_histogram(in_seconds(times));
        });
    }

    pub(super) fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.0).expect("every family has a name and a series")
    }

    fn add<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels, T)>,
        fill: impl Fn(&mut Metric, T),
    ) {
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        for (labels, value) in series {
            let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
            fill(&mut metric, value);
            family.mut_metric().push(metric);
        }
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

fn label((name, value): (&str, String)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value);
    pair
}

fn in_seconds(times: &Distribution) -> Histogram {
    let count_up_to = |bound_ns| {
        let within = times.counts().take_while(|&(time_ns, _)| time_ns <= bound_ns);
        within.map(|(_, count)| count).sum()
    };
    let buckets = BOUNDS_US.map(|bound_us| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound_us as f64 / 1e6);
        bucket.set_cumulative_count(count_up_to(bound_us * 1000));
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.into());
    histogram.set_sample_count(count_up_to(u64::MAX));
    histogram.set_sample_sum(times.sum_ns() as f64 / 1e9);
    histogram
}
