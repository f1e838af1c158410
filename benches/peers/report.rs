//! Medians, and tables of them in Markdown.

use std::time::Duration;

/// Each contender runs this many times, in turn with the others.
pub fn rounds() -> usize {
    std::env::var("SEAWALL_BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().expect("a number"))
}

pub fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
        .get(((values.len() as f64 * share) as usize).min(values.len().max(1) - 1))
        .copied()
        .unwrap_or(f64::NAN)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 0.5)
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Runs each contender in turn, several times over. Gives the median of each of its figures.
pub async fn in_turn<C, const N: usize>(
    contenders: &[C],
    mut run: impl AsyncFnMut(&C) -> [f64; N],
) -> Vec<[f64; N]> {
    let mut all = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds() {
        for (contender, figures) in contenders.iter().zip(&mut all) {
            figures.push(run(contender).await);
        }
    }
    all.iter()
        .map(|figures| std::array::from_fn(|n| median(figures.iter().map(|round| round[n]))))
        .collect()
}

pub fn heading(title: &str, columns: &[&str]) {
    println!(
        "\n### {title}\n\n| {} |\n| --- |{}",
        columns.join(" | "),
        " ---: |".repeat(columns.len() - 1)
    );
}

pub fn row(name: &str, figures: &[f64]) {
    let text = |figure: &f64| match figure {
        _ if figure.is_nan() => String::new(),
        _ if *figure >= 100.0 || figure.fract() == 0.0 => format!("{figure:.0}"),
        _ => format!("{figure:.2}"),
    };
    println!("| {name} | {} |", figures.iter().map(text).collect::<Vec<_>>().join(" | "));
}
