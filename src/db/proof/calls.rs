//! The arguments of a call, for the functions that are safe with only some arguments.

use sqlparser::ast::{Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments};

/// `None` for a call with no parentheses, or with named arguments.
pub fn arguments(function: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let mut arguments = Vec::new();
    for argument in &list.args {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => arguments.push(expr),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {}
            _ => return None,
        }
    }
    Some(arguments)
}

/// SQLite reads the clock when it is given no time, or a word for one, even from a column. The
/// modifiers `localtime` and `utc` read the machine's time zone.
pub fn is_fixed_sqlite_time(time_and_modifiers: &[&Expr]) -> bool {
    let text = |expr: &Expr| match expr {
        Expr::Value(value) => Some(value.value.to_string().trim_matches('\'').to_ascii_lowercase()),
        _ => None,
    };
    let is_fixed_modifier = |modifier: String| {
        let starts = ["+", "-", "start of ", "weekday ", "unixepoch", "subsec", "floor", "ceiling"];
        starts.iter().any(|start| modifier.starts_with(start)) || starts_with_digit(&modifier)
    };
    let [time, modifiers @ ..] = time_and_modifiers else { return false };
    // With this modifier, a time that isn't a number gives null.
    let must_be_number =
        modifiers.first().and_then(|first| text(first)).as_deref() == Some("unixepoch");
    (must_be_number || text(time).is_some_and(|time| starts_with_digit(&time)))
        && modifiers.iter().all(|modifier| text(modifier).is_some_and(is_fixed_modifier))
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}
