//! The table's rows, and the chart.

use crate::error::Result;

pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}

pub fn median<T>(rounds: &[T], of: impl Fn(&T) -> f64) -> f64 {
    quantile(rounds.iter().map(of).collect(), 0.5)
}

fn figure(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn row(measure: &str, ours: f64, against: f64, goal: Goal) {
    let ratio = ours / against;
    let (target, met) = match goal {
        Goal::AtLeast(least) => (format!("≥ {least}"), Some(ratio >= least)),
        Goal::AtMost(most) => (format!("≤ {most}"), Some(ratio <= most)),
        Goal::None => (String::new(), None),
    };
    println!(
        "| {measure} | {} | {} | {} | {target} | {} |",
        figure(ours),
        figure(against),
        figure(ratio),
        met.map_or("", |is_met| if is_met { "yes" } else { "**no**" })
    );
}

/// Writes `target/performance.svg`. The first bar is ours.
pub fn chart(title: &str, bars: &[(&str, f64)]) -> Result {
    let longest = bars.iter().map(|&(_, value)| value).fold(0.0, f64::max);
    let height = 50 + 34 * bars.len();
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"14\" fill=\"#1f2328\">\n\
         <rect width=\"720\" height=\"{height}\" fill=\"#fff\"/>\
         <text x=\"12\" y=\"24\" font-weight=\"bold\">{title}</text>"
    );
    for (index, (name, value)) in bars.iter().enumerate() {
        let top = 42 + 34 * index;
        let width = (370.0 * value / longest).max(1.0);
        let colour = if index == 0 { "#0969da" } else { "#8c959f" };
        svg += &format!(
            "\n<text x=\"12\" y=\"{}\">{name}</text>\
             <rect x=\"280\" y=\"{top}\" width=\"{width:.0}\" height=\"22\" fill=\"{colour}\"/>",
            top + 16
        );
        svg += &format!("<text x=\"{:.0}\" y=\"{}\">{value:.0}</text>", 288.0 + width, top + 16);
    }
    Ok(std::fs::write("target/performance.svg", svg + "\n</svg>\n")?)
}
