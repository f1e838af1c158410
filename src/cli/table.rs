//! Rows of text, in columns.

/// A column of numbers is set to the right.
pub fn render(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> =
        [heads.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect();
    let layout = |column: usize| {
        let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        (width, rows[1..].iter().all(|row| row[column].parse::<f64>().is_ok()))
    };
    let columns: Vec<_> = (0..heads.len()).map(layout).collect();
    let line = |row: &Vec<String>| {
        let cell = |(text, &(width, numeric)): (&String, &(usize, bool))| {
            if numeric { format!("{text:>width$}") } else { format!("{text:<width$}") }
        };
        row.iter().zip(&columns).map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
