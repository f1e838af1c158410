//! Walks parsed SQL, stops at the first part that isn't known to be safe, and lists the names
//! whose meaning only the database's catalog can settle.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, Function, Ident, InTarget, ObjectName, Query,
    TableFactor, Value, Visit, Visitor,
};

use super::calls::{arguments, is_fixed_sqlite_time};
use super::{syntax, vocabulary};
use crate::config::Engine;
use crate::db::{Column, Relation, SourceName, ValueKind};
use crate::model::key::{Comparison, KeyKind};

/// All that a piece of SQL refers to.
#[derive(Default)]
pub struct Mentions {
    pub columns: Vec<String>,
    pub functions: Vec<String>,
    pub operators: Vec<String>,
    pub casts: Vec<Cast>,
    /// The strings that the database may read as a type other than text.
    pub untyped_strings: Vec<String>,
    /// What a view selects from, and the names that its `WITH` clauses define.
    pub relations: Vec<SourceName>,
    pub local_relations: Vec<String>,
}

pub struct Cast {
    pub target: String,
    /// The operand may be text that is made as the query runs, and so may spell `now`.
    pub from_any_text: bool,
}

/// What a condition or a generated column mentions, or else the part of it that is in doubt.
pub fn in_row(engine: Engine, relation: &Relation, sql: &str) -> Result<Mentions, String> {
    Walk::new(engine, Some(relation)).over(&syntax::expression(engine, sql)?)
}

/// The same for a view's definition, which may read other tables.
pub fn in_view(engine: Engine, sql: &str) -> Result<Mentions, String> {
    Walk::new(engine, None).over(&syntax::view_query(engine, sql)?)
}

struct Walk<'a> {
    engine: Engine,
    /// The only table that may be read. `None` in a view.
    table: Option<&'a Relation>,
    /// Nodes that are safe because of their parent, which is visited first.
    vouched: Vec<*const Expr>,
    mentions: Mentions,
}

impl Visitor for Walk<'_> {
    type Break = String;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        self.vouch_for_children(expr);
        match self.accept(expr) {
            Some(()) => ControlFlow::Continue(()),
            None => ControlFlow::Break(format!("`{expr}`")),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        if self.table.is_some() {
            return ControlFlow::Break(format!("`{query}`"));
        }
        let defined = query.with.iter().flat_map(|with| &with.cte_tables);
        self.mentions.local_relations.extend(defined.map(|table| table.alias.name.value.clone()));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<String> {
        let accepted = match factor {
            TableFactor::Table { name, .. } => self.relation(name),
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } => Some(()),
            _ => None,
        };
        accepted.map_or_else(|| ControlFlow::Break(format!("`{factor}`")), ControlFlow::Continue)
    }
}

impl<'a> Walk<'a> {
    fn new(engine: Engine, table: Option<&'a Relation>) -> Walk<'a> {
        Walk { engine, table, vouched: Vec::new(), mentions: Mentions::default() }
    }

    fn over(mut self, sql: &impl Visit) -> Result<Mentions, String> {
        match sql.visit(&mut self) {
            ControlFlow::Continue(()) => Ok(self.mentions),
            ControlFlow::Break(part) => Err(part),
        }
    }

    /// Judges one node. Its children get turns of their own.
    fn accept(&mut self, expr: &Expr) -> Option<()> {
        match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => self.name(expr),
            Expr::Value(value) => self.literal(&value.value, self.is_vouched(expr)),
            Expr::Function(function) => self.call(function, self.is_vouched(expr)),
            Expr::Cast { expr, data_type, .. } => self.cast(data_type, self.may_be_text(expr)),
            Expr::TypedString(typed) => {
                self.literal(&typed.value.value, false)?;
                self.cast(&typed.data_type, false)
            }
            Expr::UnaryOp { op, .. } => self.operator(op.to_string()),
            Expr::BinaryOp { op, .. }
            | Expr::AnyOp { compare_op: op, .. }
            | Expr::AllOp { compare_op: op, .. } => self.operator(op.to_string()),
            Expr::In { target: InTarget::Table { name, .. }, .. } => self.relation(name),
            Expr::In { target: InTarget::List(_) | InTarget::Subquery(_), .. }
            | Expr::IsDistinctFrom(..)
            | Expr::IsNotDistinctFrom(..)
            | Expr::Case { .. } => self.stands_for(&["=", "<>"], &[]),
            Expr::Between { .. } => self.stands_for(&["<", "<=", ">=", ">"], &[]),
            Expr::Like { .. } => self.stands_for(&["~~", "!~~"], &[]),
            Expr::ILike { .. } => self.stands_for(&["~~*", "!~~*"], &[]),
            Expr::SimilarTo { .. } | Expr::RLike { .. } => self.stands_for(&["~", "!~"], &[]),
            Expr::Substring { .. } => self.stands_for(&[], &["substr", "substring"]),
            Expr::Ceil { .. } => self.stands_for(&[], &["ceil"]),
            Expr::Floor { .. } => self.stands_for(&[], &["floor"]),
            Expr::Trim { .. } => self.stands_for(&[], &["trim"]),
            Expr::Position { .. } => self.stands_for(&[], &["position"]),
            Expr::Extract { .. } => self.stands_for(&[], &["extract"]),
            // A time with no date takes its zone's offset from today's date.
            Expr::AtTimeZone { timestamp, .. } => self.is_date_column(timestamp).then_some(()),
            // In PostgreSQL `(row).name` may call a function.
            Expr::CompoundFieldAccess { access_chain, .. } => access_chain
                .iter()
                .all(|step| matches!(step, AccessExpr::Subscript(_)))
                .then_some(()),
            // Subqueries are judged in `pre_visit_query`.
            Expr::Exists { .. }
            | Expr::Subquery(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::IsTrue(_)
            | Expr::IsNotTrue(_)
            | Expr::IsFalse(_)
            | Expr::IsNotFalse(_)
            | Expr::IsUnknown(_)
            | Expr::IsNotUnknown(_)
            | Expr::Collate { .. }
            | Expr::Prefixed { .. }
            | Expr::Interval(_)
            | Expr::MemberOf(_)
            | Expr::Array(_)
            | Expr::Tuple(_)
            | Expr::Nested(_) => Some(()),
            _ => None,
        }
    }

    fn vouch_for_children(&mut self, expr: &Expr) {
        let (subject, others): (&Expr, Vec<&Expr>) = match expr {
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => return self.vouched.push(&**inner),
            Expr::BinaryOp {
                op: BinaryOperator::Arrow | BinaryOperator::LongArrow, right, ..
            } if is_literal(right) => {
                return self.vouched.push(&**right);
            }
            Expr::BinaryOp { left, right, .. } => (left, vec![right]),
            Expr::Like { expr, pattern, .. } | Expr::ILike { expr, pattern, .. } => {
                (expr, vec![pattern])
            }
            Expr::Between { expr, low, high, .. } => (expr, vec![low, high]),
            Expr::In { expr, target: InTarget::List(list), .. } => (expr, list.iter().collect()),
            _ => return,
        };
        if !others.iter().all(|other| is_literal(other)) {
            return;
        }
        if self.is_text(subject) {
            self.vouched.extend(others.into_iter().map(std::ptr::from_ref));
        } else if self.column(subject).is_some() {
            self.vouched.push(subject);
        }
    }

    fn is_vouched(&self, expr: &Expr) -> bool {
        self.vouched.contains(&std::ptr::from_ref(expr))
    }

    fn name(&mut self, expr: &Expr) -> Option<()> {
        if let Expr::Identifier(Ident { value, quote_style: None, .. }) = expr {
            let is_function = vocabulary::is_bare_function(self.engine, &value.to_lowercase());
            if is_function || value.starts_with('@') {
                return None;
            }
        }
        // SQLite has no variables, and takes any other name for a column or a string.
        if self.engine == Engine::Sqlite {
            return Some(());
        }
        // MySQL has resolved every name in a view's definition.
        if self.table.is_none() {
            self.mentions.columns.push(syntax::column_name(expr)?.1.into());
            return Some(());
        }
        let column = self.column(expr)?;
        // MySQL gives a TIME today's date wherever it meets a date.
        if column.value == ValueKind::Time && !self.is_vouched(expr) {
            return None;
        }
        self.mentions.columns.push(column.name.clone());
        Some(())
    }

    fn column(&self, expr: &Expr) -> Option<&'a Column> {
        let table = self.table?;
        let spells = |ident: &Ident, name: &str| match (self.engine, ident.quote_style) {
            (Engine::Postgres, Some(_)) => ident.value == name,
            (Engine::Postgres, None) => ident.value.to_ascii_lowercase() == name,
            _ => ident.value.eq_ignore_ascii_case(name),
        };
        let ident = match expr {
            Expr::Identifier(ident) => ident,
            Expr::CompoundIdentifier(parts) => match parts.as_slice() {
                [.., owner, ident] if spells(owner, &table.name.table) => ident,
                _ => return None,
            },
            _ => return None,
        };
        table.columns.iter().find(|column| spells(ident, &column.name))
    }

    fn is_text(&self, expr: &Expr) -> bool {
        let is_text_column = |column: &Column| {
            matches!(column.key, Some(KeyKind::Text(Comparison::Exact | Comparison::Padded)))
                || column.type_name == "citext"
        };
        matches!(expr, Expr::BinaryOp { op: BinaryOperator::LongArrow, .. })
            || self.column(expr).is_some_and(is_text_column)
    }

    fn is_date_column(&self, expr: &Expr) -> bool {
        let kind = self.column(expr).and_then(|column| column.key);
        matches!(kind, Some(KeyKind::Date | KeyKind::Timestamp { .. }))
    }

    fn may_be_text(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Nested(inner) => self.may_be_text(inner),
            Expr::Array(array) => array.elem.iter().any(|item| self.may_be_text(item)),
            Expr::Value(_) | Expr::AtTimeZone { .. } => false,
            _ => !self.is_date_column(expr),
        }
    }

    fn literal(&mut self, value: &Value, is_text: bool) -> Option<()> {
        let text = match value {
            Value::Number(..) | Value::Boolean(_) | Value::Null => return Some(()),
            Value::HexStringLiteral(_) | Value::SingleQuotedByteStringLiteral(_) => return Some(()),
            Value::SingleQuotedString(text)
            | Value::DoubleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::NationalStringLiteral(text) => text,
            Value::DollarQuotedString(text) => &text.value,
            _ => return None,
        };
        if !is_text {
            self.mentions.untyped_strings.push(text.clone());
        }
        Some(())
    }

    fn cast(&mut self, target: &DataType, from_any_text: bool) -> Option<()> {
        if self.engine == Engine::MySql && matches!(target, DataType::Time(..)) {
            return None;
        }
        self.mentions.casts.push(Cast { target: target.to_string(), from_any_text });
        self.stands_for(&[], &["cast"])
    }

    fn operator(&mut self, operator: String) -> Option<()> {
        vocabulary::is_pure_operator(self.engine, &operator).then_some(())?;
        self.stands_for(&[&operator], &[])
    }

    /// Accepts syntax that the database resolves by these names, which a user may have taken.
    fn stands_for(&mut self, operators: &[&str], functions: &[&str]) -> Option<()> {
        self.mentions.operators.extend(operators.iter().map(|name| name.to_string()));
        self.mentions.functions.extend(functions.iter().map(|name| name.to_string()));
        Some(())
    }

    fn relation(&mut self, name: &ObjectName) -> Option<()> {
        self.table.is_none().then_some(())?;
        self.mentions.relations.push(syntax::source_name(name)?);
        Some(())
    }

    fn call(&mut self, function: &Function, only_tested_for_null: bool) -> Option<()> {
        // A name with a schema or with quotes keeps them here, and so is in no list.
        let name = function.name.to_string().to_ascii_lowercase();
        let arguments = arguments(function)?;
        if self.engine == Engine::Sqlite
            && let Some(place) = vocabulary::sqlite_time_argument(&name)
        {
            // `date('now')` changes, but it is never null.
            let is_null_test = only_tested_for_null && place == 0 && arguments.len() == 1;
            return (is_null_test || is_fixed_sqlite_time(arguments.get(place..)?)).then_some(());
        }
        vocabulary::is_pure_function(self.engine, &name).then_some(())?;
        if name == "date" {
            self.cast(&DataType::Date, self.may_be_text(arguments.first()?))?;
        }
        let operators: &[&str] = if name == "nullif" { &["="] } else { &[] };
        self.stands_for(operators, &[&name])
    }
}

fn is_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(_))
}
