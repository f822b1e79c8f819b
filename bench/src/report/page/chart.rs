//! Line charts as inline SVG. The backend escapes all text that it draws.

use std::ops::Range;

use maud::{Markup, PreEscaped, html};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use crate::report::content::count;

const INK: RGBColor = RGBColor(0x5d, 0x68, 0x78);
const RULE: RGBColor = RGBColor(0xe3, 0xe7, 0xed);
const MARK: RGBColor = RGBColor(0xc0, 0x2f, 0x3c);
/// Colours that colour-blind readers can tell apart too.
const PALETTE: [u32; 8] =
    [0x0072b2, 0xe69f00, 0x009e73, 0xcc79a7, 0x56b4e9, 0xd55e00, 0x6a51a3, 0x8c8c2a];
const REFERENCE_SHADES: [u32; 2] = [0x1c2430, 0x8a94a3];
const BAND_OPACITY: f64 = 0.18;
const TICKS_MAX: usize = 6;

pub(super) struct Chart {
    pub(super) title: String,
    pub(super) size: (u32, u32),
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) lines: Vec<Line>,
    /// Upright lines, each with a few letters.
    pub(super) marks: Vec<(f64, String)>,
    pub(super) bands: Vec<Band>,
}

/// Stretches of the x axis that are shaded over the chart's whole height.
pub(super) struct Band {
    pub(super) name: String,
    colour: u32,
    pub(super) spans: Vec<Range<f64>>,
}

pub(super) struct Line {
    pub(super) name: String,
    pub(super) colour: u32,
    pub(super) dashed: bool,
    pub(super) width: u32,
    /// A point whose height is not finite leaves a gap.
    pub(super) points: Vec<(f64, f64)>,
}

/// A linear scale with its own ticks. A logarithmic one is a linear one of logarithms.
#[derive(Clone)]
pub(super) struct Axis {
    pub(super) range: Range<f64>,
    pub(super) ticks: Vec<f64>,
    pub(super) label: fn(f64) -> String,
}

impl Line {
    /// In the palette's colour number `index`.
    pub(super) fn new(
        name: impl ToString,
        index: usize,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points = points.into_iter().collect();
        let colour = PALETTE[index % PALETTE.len()];
        Self { name: name.to_string(), colour, dashed: false, width: 2, points }
    }

    /// A reference level for the other lines, in the grey number `index`.
    pub(super) fn reference(self, index: usize) -> Self {
        Self {
            colour: REFERENCE_SHADES[index % REFERENCE_SHADES.len()],
            dashed: true,
            width: 1,
            ..self
        }
    }
}

impl Band {
    /// In a pale shade of the palette's colour number `index`.
    pub(super) fn new(name: String, index: usize, spans: Vec<Range<f64>>) -> Self {
        Self { name, colour: PALETTE[index % PALETTE.len()], spans }
    }
}

impl Axis {
    /// From zero, with round ticks.
    pub(super) fn up_to(end: f64, label: fn(f64) -> String) -> Self {
        let range = 0.0..if end > 0.0 { end } else { 1.0 };
        Self { ticks: RangedCoordf64::from(range.clone()).key_points(TICKS_MAX), range, label }
    }

    /// For lines whose heights are the logarithms of microseconds.
    pub(super) fn latency(lines: &[Line]) -> Self {
        let least = heights(lines).reduce(f64::min).unwrap_or(2.0) - 0.1;
        let greatest = heights(lines).reduce(f64::max).unwrap_or(3.0) + 0.1;
        let range = least..greatest.max(least + 0.7);
        let steps: &[f64] = if greatest - least < 2.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let ticks = (0..12)
            .flat_map(|decade| steps.iter().map(move |step| f64::from(decade) + step.log10()))
            .filter(|tick| range.contains(tick))
            .collect();
        let label = |height| match 10_f64.powf(height).round() {
            us if us < 1e3 => format!("{us} µs"),
            us if us < 1e6 => format!("{} ms", us / 1e3),
            us => format!("{} s", us / 1e6),
        };
        Self { range, ticks, label }
    }

    /// For lines whose heights are whole numbers.
    pub(super) fn counts(lines: &[Line]) -> Self {
        let mut axis = Self::up_to(heights(lines).fold(1.0, f64::max) * 1.15, count);
        axis.ticks.retain(|tick| tick.fract() == 0.0);
        axis
    }

    /// For lines whose heights are whole numbers on either side of zero.
    pub(super) fn differences(lines: &[Line]) -> Self {
        let (least, greatest) =
            (heights(lines).fold(-1.0, f64::min), heights(lines).fold(1.0, f64::max));
        let margin = 0.1 * (greatest - least);
        let range = least - margin..greatest + margin;
        let mut ticks = RangedCoordf64::from(range.clone()).key_points(TICKS_MAX);
        ticks.retain(|tick| tick.fract() == 0.0);
        let label =
            |height: f64| format!("{}{}", if height < 0.0 { "−" } else { "" }, count(height.abs()));
        Self { range, ticks, label }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range.clone()).map(value, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        (self.label)(*value)
    }
}

impl Chart {
    pub(super) fn render(&self) -> Markup {
        let mut svg = String::new();
        self.draw(&mut svg).expect("drawing into a string cannot fail");
        html! {
            figure {
                figcaption {
                    b { (self.title) }
                    @for line in &self.lines {
                        (styled_key(line.colour, if line.dashed { "dashed" } else { "solid" }, &line.name))
                    }
                    @for band in &self.bands { (styled_key(band.colour, "band", &band.name)) }
                }
                (PreEscaped(svg))
            }
        }
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let area = SVGBackend::with_string(svg, self.size).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(10)
            .margin_right(26)
            .x_label_area_size(24)
            .y_label_area_size(62)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        let font = ("sans-serif", 14).into_font();
        chart
            .configure_mesh()
            .bold_line_style(RULE)
            .axis_style(RULE)
            .label_style(font.color(&INK))
            .draw()?;
        for Band { colour, spans, .. } in &self.bands {
            let corners =
                |x: &Range<f64>| [(x.start, self.y.range.end), (x.end, self.y.range.start)];
            let shade = rgb(*colour).mix(BAND_OPACITY).filled();
            chart.draw_series(spans.iter().map(|span| Rectangle::new(corners(span), shade)))?;
        }
        for (x, text) in &self.marks {
            let [foot, head] = [self.y.range.start, self.y.range.end].map(|y| (*x, y));
            chart.draw_series(LineSeries::new([foot, head], MARK.mix(0.6)))?;
            let text = Text::new(text.clone(), (3, 1), font.color(&MARK));
            chart.draw_series([EmptyElement::at(head) + text])?;
        }
        for line in &self.lines {
            let colour = rgb(line.colour);
            for part in line.points.split(|(_, y)| !y.is_finite()).filter(|part| !part.is_empty()) {
                let points = part.iter().copied();
                match (part, line.dashed) {
                    (&[only], _) => chart.draw_series([Circle::new(only, 2, colour.filled())]),
                    (_, true) => chart.draw_series(DashedLineSeries::new(
                        points,
                        5,
                        4,
                        colour.stroke_width(line.width),
                    )),
                    (_, false) => {
                        chart.draw_series(LineSeries::new(points, colour.stroke_width(line.width)))
                    }
                }?;
            }
        }
        Ok(area.present()?)
    }
}

fn rgb(colour: u32) -> RGBColor {
    let [_, red, green, blue] = colour.to_be_bytes();
    RGBColor(red, green, blue)
}

fn heights(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(|line| &line.points).map(|&(_, y)| y).filter(|y| y.is_finite())
}

/// One entry of a legend.
pub(super) fn key(colour: u32, name: &str) -> Markup {
    styled_key(colour, "solid", name)
}

fn styled_key(colour: u32, class: &str, name: &str) -> Markup {
    html! { span { i class=(class) style=(format!("background:#{colour:06x}")) {} (name) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_that_is_drawn_stays_text() {
        let axis = Axis::up_to(1.0, |_| "<script>".to_owned());
        let (lines, marks) = (Vec::new(), vec![(0.5, "</svg><script>".to_owned())]);
        let title = String::new();
        let chart = Chart {
            title,
            size: (200, 200),
            x: axis.clone(),
            y: axis,
            lines,
            marks,
            bands: Vec::new(),
        };
        let svg = chart.render().into_string();
        assert!(svg.contains("&lt;/svg&gt;&lt;script&gt;") && !svg.contains("<script"), "{svg}");
    }
}
