//! The statements that run at every poll. On a direct connection they are prepared, which makes them
//! several times cheaper. Behind a pooler nothing may be left on the connection.

use std::collections::HashMap;
use std::time::Duration;

use crate::config::DatabaseUrl;
use crate::db::connect::Wire;
use crate::db::{DbError, Session, Sql, sql};

const LOGIN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Statements {
    /// `None` until the first poll.
    is_direct: Option<bool>,
    prepared: HashMap<String, Sql>,
}

impl Statements {
    /// Finds out, once, whether the session is the server's own. If that can't be shown, it is not.
    pub async fn set_up(
        &mut self,
        session: &mut Session,
        url: &DatabaseUrl,
    ) -> Result<(), DbError> {
        if self.is_direct.is_none() {
            let asked = tokio::time::timeout(LOGIN_PATIENCE, Wire::is_direct(url)).await;
            self.is_direct = Some(matches!(asked, Ok(Ok(true))));
            if self.is_direct() {
                session.keep_settings().await?;
                session.row("SET plan_cache_mode = force_generic_plan").await?;
            }
        }
        Ok(())
    }

    pub fn is_direct(&self) -> bool {
        self.is_direct == Some(true)
    }

    /// SQL that runs the statement which `text` makes of its arguments. The session must be dropped
    /// if that fails, since it may have been about to prepare it.
    pub fn call<const N: usize>(
        &mut self,
        name: &Sql,
        arguments: [Sql; N],
        text: impl FnOnce([Sql; N]) -> Sql,
    ) -> Sql {
        if !self.is_direct() {
            return text(arguments);
        }
        let text = text(std::array::from_fn(|place| sql!("${number}", number = place + 1)));
        let mut call = Sql::default();
        if self.prepared.get(name.as_str()) != Some(&text) {
            if self.prepared.insert(name.to_string(), text.clone()).is_some() {
                call.push(sql!("DEALLOCATE {name}; ", name));
            }
            call.push(sql!("PREPARE {name} AS {text}; ", name, text));
        }
        call.push(sql!("EXECUTE /* seawall:feed */ {name}", name));
        if N > 0 {
            call.push(sql!("({arguments})", arguments = Sql::join(arguments, ", ")));
        }
        call
    }
}
