//! The series of the chart of one partition's replicas, in a colour for each broker.

use stave_client::CommitQuorum;

use super::chart::{Band, Line};
use crate::watch::{Position, Sample, brokers, positions};

/// Each replica's LEO less HW. A line is dashed while its broker does not answer, and has a gap
/// while the leader does not.
pub(super) fn lines(samples: &[&Sample], quorum: CommitQuorum) -> Vec<Line> {
    let mut lines = Vec::new();
    for (index, broker) in brokers(samples).into_iter().enumerate() {
        let positions = positions(samples, broker, quorum);
        let points = |is_drawn: &dyn Fn(usize) -> bool| {
            Vec::from_iter(positions.iter().enumerate().map(|(at, position)| {
                let Position { sample, replica, .. } = position;
                let committed = sample.high_watermark.filter(|_| is_drawn(at));
                (sample.at_s, committed.map_or(f64::NAN, |hw| (replica.end.0 - hw.0) as f64))
            }))
        };
        let name = format!("broker {broker}");
        // Healthy replicas agree, so each line is thinner than the one that it covers.
        let width = [6, 4].get(index).copied().unwrap_or(2);
        lines.push(Line { width, ..Line::new(name, index, points(&|at| positions[at].answered)) });
        if positions.iter().any(|position| !position.answered) {
            // The dashes reach to the answers on either side.
            let is_near_silence = |at: usize| {
                positions[at.saturating_sub(1)..]
                    .iter()
                    .take(at.min(1) + 2)
                    .any(|one| !one.answered)
            };
            let name = format!("broker {broker}, silent");
            lines.push(Line { dashed: true, ..Line::new(name, index, points(&is_near_silence)) });
        }
    }
    lines
}

/// The times at which each replica was out of the ISR.
pub(super) fn out_of_isr(samples: &[&Sample]) -> Vec<Band> {
    let bands = brokers(samples).into_iter().enumerate().filter_map(|(index, broker)| {
        let is_out = |sample: &Sample| !sample.isr.contains(&broker);
        let mut spans = Vec::new();
        let mut stretches = samples.chunk_by(|a, b| is_out(a) == is_out(b)).peekable();
        while let Some(stretch) = stretches.next() {
            let end = stretches.peek().map_or(stretch[stretch.len() - 1], |next| next[0]);
            spans.extend(is_out(stretch[0]).then_some(stretch[0].at_s..end.at_s));
        }
        let name = format!("broker {broker} out of the ISR");
        (!spans.is_empty()).then(|| Band::new(name, index, spans))
    });
    bands.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_paused_follower_falls_below_hw_and_is_shaded_while_it_is_out_of_the_isr() {
        let sample = |second: i64| {
            let answering = if (2..=4).contains(&second) { &[1][..] } else { &[1, 2] };
            let isr = if (3..=5).contains(&second) { &[1][..] } else { &[1, 2] };
            let end = 100 * second;
            let replica = |broker| json!({"broker": broker, "end": end + 1, "durable_end": end});
            let sample = json!({"at_s": second, "partition": 0, "isr": isr, "high_watermark": end,
                                "replicas": Vec::from_iter(answering.iter().map(replica))});
            serde_json::from_value::<Sample>(sample).unwrap()
        };
        let samples = Vec::from_iter((0..8).map(sample));
        let samples = Vec::from_iter(&samples);
        let drawn = |quorum| {
            Vec::from_iter(lines(&samples, quorum).into_iter().map(|line| {
                let heights = Vec::from_iter(line.points.iter().map(|(_, y)| y.to_string()));
                format!("{}: {}", line.name, heights.join(" ").replace("NaN", "-"))
            }))
        };
        let expected = [
            "broker 1: 1 1 1 1 1 1 1 1",
            "broker 2: 1 1 - - - 1 1 1",
            "broker 2, silent: - 1 -99 -199 -299 1 - -",
        ];
        assert_eq!(drawn(CommitQuorum::Majority), expected);
        assert_eq!(drawn(CommitQuorum::Isr)[2], "broker 2, silent: - 1 0 -199 -299 1 - -");
        let [band] = &out_of_isr(&samples)[..] else { panic!("only one replica leaves") };
        assert_eq!((band.name.as_str(), band.spans.len()), ("broker 2 out of the ISR", 1));
        assert_eq!(band.spans[0], 3.0..6.0);
    }
}
