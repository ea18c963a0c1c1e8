//! The manual's pictures, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::MB;
use crate::clock::Seconds;
use crate::spread::Spread;

/// One moment of the demo.
#[derive(Clone, Copy)]
pub struct Moment {
    pub at: Seconds,
    pub pay: f64,
    pub etl: f64,
    pub p99: Seconds,
}

const PAY: RGBColor = RGBColor(0, 114, 178);
const ETL: RGBColor = RGBColor(213, 94, 0);

/// From text with a terminal's escapes.
pub fn screen(file: &Path, text: &str, columns: usize) -> Result<()> {
    // It draws reverse video with blocks, whose width differs between fonts.
    let text = &text.replace("\x1b[7m", "\x1b[1m");
    Ok(std::fs::write(file, anstyle_svg::Term::new().min_width_px(columns * 8).render_svg(text))?)
}

pub fn demo(file: &Path, moments: &[Moment], events: &[(Seconds, &'static str)]) -> Result<()> {
    let page = SVGBackend::new(file, (760, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    let ((upper, lower), font) = (page.split_vertically(210), ("sans-serif", 16).into_font());
    let (start, end) = (moments[0].at, moments[moments.len() - 1].at);
    let line = |value: fn(&Moment) -> f64, colour: RGBColor| {
        LineSeries::new(
            moments.iter().map(|one| (one.at - start, value(one))),
            colour.stroke_width(2),
        )
    };
    let whole = |value: &f64| format!("{value:.0}");

    let mut rates = ChartBuilder::on(&upper)
        .margin(10)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..end - start, 0.0..58.0)?;
    rates
        .configure_mesh()
        .max_light_lines(0)
        .disable_x_mesh()
        .y_labels(6)
        .y_label_formatter(&whole)
        .y_desc("MB/s")
        .label_style(font.clone())
        .draw()?;
    rates.draw_series(line(|one| one.etl / MB, ETL))?;
    rates.draw_series(line(|one| one.pay / MB, PAY))?;
    let names = [("pay, which has a reservation", 10.0, PAY), ("etl, which floods", 30.0, ETL)];
    rates.draw_series(names.map(|(name, height, colour)| {
        Text::new(name, ((end - start) * 0.72, height), font.color(&colour))
    }))?;
    for (at, event) in events {
        rates.draw_series(LineSeries::new([(at - start, 0.0), (at - start, 58.0)], BLACK))?;
        rates.draw_series([Text::new(*event, (at - start + 0.1, 57.0), font.clone())])?;
    }

    let mut delays = ChartBuilder::on(&lower);
    let mut delays = delays
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..end - start, (1.0..10_000.0).log_scale())?;
    delays
        .configure_mesh()
        .max_light_lines(0)
        .disable_x_mesh()
        .x_label_formatter(&whole)
        .y_label_formatter(&whole)
        .x_desc("seconds")
        .y_desc("pay's p99, ms")
        .label_style(font)
        .draw()?;
    delays.draw_series(line(|one| one.p99 * 1e3, PAY))?;
    for (at, _) in events {
        delays.draw_series(LineSeries::new([(at - start, 1.0), (at - start, 10_000.0)], BLACK))?;
    }
    Ok(page.present()?)
}

/// One line for each scenario, with each guard's median and range on a logarithmic scale.
pub fn ranges(
    file: &Path,
    measure: &str,
    guards: &[String],
    rows: &[(String, Vec<Spread>)],
) -> Result<()> {
    const COLOURS: [RGBColor; 4] = [RGBColor(120, 120, 120), ETL, RGBColor(204, 121, 167), PAY];
    const SCALE: std::ops::Range<f64> = 0.1..10_000.0;
    let page = SVGBackend::new(file, (760, 100 + 34 * rows.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let (font, top) = (("sans-serif", 15).into_font(), rows.len() as f64);
    let mut chart = ChartBuilder::on(&page)
        .margin(30)
        .margin_left(290)
        .margin_bottom(10)
        .x_label_area_size(45)
        .build_cartesian_2d(SCALE.log_scale(), 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .disable_y_mesh()
        .x_label_formatter(&|value| format!("{}", *value as f32))
        .x_desc(measure)
        .label_style(font.clone())
        .draw()?;
    for (index, (guard, colour)) in guards.iter().zip(COLOURS).enumerate() {
        page.draw(&Text::new(guard.as_str(), (130 + 155 * index as i32, 8), font.color(&colour)))?;
    }
    for (row, (name, spreads)) in rows.iter().enumerate() {
        let middle = top - row as f64 - 0.5;
        page.draw(&Text::new(
            name.as_str(),
            (10, chart.backend_coord(&(1.0, middle)).1 - 7),
            font.clone(),
        ))?;
        for (index, (spread, colour)) in spreads.iter().zip(COLOURS).enumerate() {
            let at = |value: f64| {
                (value.clamp(SCALE.start, SCALE.end), middle + 0.24 - 0.16 * index as f64)
            };
            chart.draw_series(LineSeries::new(
                [at(spread.least()), at(spread.most())],
                colour.stroke_width(2),
            ))?;
            chart.draw_series([Circle::new(at(spread.median()), 4, colour.filled())])?;
        }
    }
    Ok(page.present()?)
}
