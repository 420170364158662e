//! Small line charts as inline SVG, and numbers as short as a glance needs.

use std::fmt::Write;

const WIDTH: f64 = 480.0;
const HEIGHT: f64 = 90.0;

pub(super) struct Line {
    /// Its name in the legend, and its class in the style sheet.
    pub name: &'static str,
    /// Seconds and values, in order of time.
    pub points: Vec<(f64, f64)>,
}

pub(super) fn chart(title: &str, lines: &[Line]) -> String {
    let points = || lines.iter().flat_map(|line| &line.points);
    let top = points().map(|point| point.1).fold(1.0, f64::max);
    let first = points().map(|point| point.0).fold(f64::INFINITY, f64::min);
    let span = points().map(|point| point.0 - first).fold(1.0, f64::max);
    let (mut legend, mut drawn) = (String::new(), String::new());
    for Line { name, points } in lines {
        let _ = write!(legend, " <span class=\"key {name}\">{name}</span>");
        let _ = write!(drawn, "<polyline class=\"{name}\" points=\"");
        for (time, value) in points {
            let (x, y) = ((time - first) / span * WIDTH, (1.0 - value / top) * HEIGHT);
            let _ = write!(drawn, "{x:.1},{y:.1} ");
        }
        drawn.push_str("\"/>");
    }
    format!(
        "<figure><figcaption>{title}{legend}<small>0 to {}, last {span:.0} s</small></figcaption>\
         <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}\">{drawn}</svg></figure>",
        short(top)
    )
}

/// Such as `0.3`, `42`, `12.5k` and `3.1M`.
pub(super) fn short(number: f64) -> String {
    match number.abs() {
        1e9.. => format!("{:.1}G", number / 1e9),
        1e6.. => format!("{:.1}M", number / 1e6),
        1e4.. => format!("{:.1}k", number / 1e3),
        size if size < 10.0 && size.fract() != 0.0 => format!("{number:.1}"),
        _ => format!("{number:.0}"),
    }
}
