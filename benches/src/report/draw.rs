//! A chart as SVG. It has its own white ground, so that it reads the same on a dark page.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::charts::{Bar, Chart, Panel, Plot};
use crate::job::Contestant;
use crate::metric::{Curve, RATE};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 900;
const HEADING: u32 = 48;
const PANEL_HEADING: u32 = 30;
const BAR_ROW: u32 = 24;
const LINES_HEIGHT: u32 = 270;
const MARGIN: i32 = 16;

const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const GRID: RGBColor = RGBColor(0xe3, 0xe6, 0xea);
const GREY: RGBColor = RGBColor(0x8c, 0x95, 0x9f);
const PALE: RGBColor = RGBColor(0xd0, 0xd7, 0xde);
/// Told apart by those who confuse red and green too.
const COLOURS: [RGBColor; 3] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0xcc, 0x79, 0xa7),
];

pub fn svg(chart: &Chart) -> Result<String> {
    let columns = chart.panels.len().min(2);
    let rows = chart.panels.len().div_ceil(columns);
    let height = |panel: &Panel| match &panel.plot {
        Plot::Bars(bars) => BAR_ROW * bars.len() as u32 + MARGIN as u32,
        Plot::Lines(_) => LINES_HEIGHT,
    };
    let row = PANEL_HEADING + chart.panels.iter().map(height).max().unwrap_or(0);

    let mut svg = String::new();
    let size = (WIDTH, HEADING + row * rows as u32);
    let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    root.fill(&WHITE)?;
    let (heading, body) = root.split_vertically(HEADING);
    heading.draw_text(&chart.title, &font(22, HPos::Left), (MARGIN, 26))?;
    for (panel, area) in chart.panels.iter().zip(body.split_evenly((rows, columns))) {
        let (heading, area) = area.split_vertically(PANEL_HEADING);
        let bold = ("sans-serif", 17, FontStyle::Bold).into_font().color(&INK);
        heading.draw_text(panel.title, &bold, (MARGIN, 8))?;
        match &panel.plot {
            Plot::Bars(bars) => draw_bars(&area, bars)?,
            Plot::Lines(lines) => draw_lines(&area, lines)?,
        }
    }
    root.present()?;
    drop((heading, body, root));
    Ok(svg)
}

fn font(size: u32, side: HPos) -> TextStyle<'static> {
    let font = ("sans-serif", size).into_font();
    font.color(&INK).pos(Pos::new(side, VPos::Center))
}

fn draw_bars(area: &Area<'_>, bars: &[Bar]) -> Result<()> {
    const LEFT: i32 = 150;
    const FIGURE: i32 = 90;
    let room = area.dim_in_pixel().0 as i32 - LEFT - FIGURE;
    let most = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
    for (row, bar) in bars.iter().enumerate() {
        let middle = (BAR_ROW * row as u32 + BAR_ROW / 2) as i32;
        let end = LEFT + ((bar.value / most * f64::from(room)) as i32).max(1);
        let colour = match bar.of {
            Contestant::Highmark => COLOURS[0],
            Contestant::Bare => PALE,
            _ => GREY,
        };
        let corners = [(LEFT, middle - 9), (end, middle + 8)];
        area.draw(&Rectangle::new(corners, colour.filled()))?;
        area.draw_text(bar.label, &font(16, HPos::Right), (LEFT - 8, middle))?;
        area.draw_text(&bar.text, &font(16, HPos::Left), (end + 6, middle))?;
    }
    Ok(())
}

fn draw_lines(area: &Area<'_>, lines: &[(&str, Curve)]) -> Result<()> {
    let points = || lines.iter().flat_map(|(_, curve)| curve);
    let seconds = points().map(|point| point.0).fold(1.0, f64::max);
    let most = points().map(|point| point.1).fold(1.0, f64::max);
    // The room at the top is for the legend.
    let mut chart = ChartBuilder::on(area)
        .margin(8)
        .margin_right(MARGIN)
        .x_label_area_size(40)
        .y_label_area_size(52)
        .build_cartesian_2d(0.0..seconds, 0.0..most * 1.45)?;
    let whole = |value: &f64| match value.fract() {
        0.0 => RATE.show(*value),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(GRID)
        .axis_style(GREY)
        .y_labels(7)
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .x_desc("seconds")
        .label_style(("sans-serif", 15, &INK))
        .draw()?;
    for (index, ((label, curve), colour)) in lines.iter().zip(COLOURS).enumerate() {
        // The first is wider, so that it shows where a later one covers it.
        let style = colour.stroke_width(if index == 0 { 4 } else { 2 });
        chart
            .draw_series(LineSeries::new(curve.iter().copied(), style))?
            .label(*label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .margin(4)
        .label_font(("sans-serif", 15, &INK))
        .draw()?;
    Ok(())
}
