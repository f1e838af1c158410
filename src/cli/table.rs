//! Rows of text, in columns.

/// Lines the rows up under their heads. A column that holds only numbers is set to the right.
pub fn render(heads: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines: Vec<Vec<String>> = vec![heads.iter().map(ToString::to_string).collect()];
    lines.extend(rows);
    let formats: Vec<_> = (0..heads.len()).map(|column| ColumnFormat::of(&lines, column)).collect();
    let join = |line: &Vec<String>| {
        let cells: Vec<_> =
            line.iter().zip(&formats).map(|(text, format)| format.pad(text)).collect();
        cells.join("  ").trim_end().to_owned()
    };
    lines.iter().map(join).collect::<Vec<_>>().join("\n")
}

struct ColumnFormat {
    width: usize,
    is_numeric: bool,
}

impl ColumnFormat {
    /// The first of `lines` holds the heads.
    fn of(lines: &[Vec<String>], column: usize) -> ColumnFormat {
        ColumnFormat {
            width: lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0),
            is_numeric: lines[1..].iter().all(|line| line[column].parse::<f64>().is_ok()),
        }
    }

    fn pad(&self, text: &str) -> String {
        let width = self.width;
        if self.is_numeric { format!("{text:>width$}") } else { format!("{text:<width$}") }
    }
}
