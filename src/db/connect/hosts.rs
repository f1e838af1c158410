//! Finds one of a URL's hosts that will do.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::config::database_url::{Host, Server, ServerRole};
use crate::db::{DbError, Fault};

/// For a URL that no settings gave a timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

/// One way to connect: to this host, if it has this role.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub host: &'a Host,
    pub role: ServerRole,
}

/// In the URL's order. With `prefer-standby`, each host is there twice.
pub fn choices(server: &Server) -> Vec<Choice<'_>> {
    let roles = match server.role {
        ServerRole::PreferStandby => vec![ServerRole::Standby, ServerRole::Any],
        role => vec![role],
    };
    let with_role = |role| server.hosts.iter().map(move |host| Choice { host, role });
    roles.into_iter().flat_map(with_role).collect()
}

/// Tries the choice that worked last, and then the others in order. Going back to an earlier host
/// as soon as it answers would spread one sidecar's connections over two servers.
///
/// A host that is silent for its share of the timeout is not given up on, but the next is tried
/// beside it. The caller's own timeout ends the wait.
pub async fn first_that_works<'a, T, Attempt>(
    server: &'a Server,
    connect: impl Fn(Choice<'a>) -> Attempt,
) -> Result<T, DbError>
where
    Attempt: Future<Output = Result<T, DbError>>,
{
    let choices = choices(server);
    if let [only] = choices[..] {
        return connect(only).await;
    }
    // One share is left over for the query that the connection is wanted for.
    let share = server.timeout.unwrap_or(DEFAULT_TIMEOUT) / (choices.len() as u32 + 1);
    let last = server.last_choice.get();
    let mut order: Vec<usize> = (0..choices.len()).collect();
    order.sort_by_key(|index| *index != last);

    let mut waiting = order.into_iter();
    let mut running = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        if let Some(index) = waiting.next() {
            let attempt = connect(choices[index]);
            running.push(async move { (index, attempt.await) });
        }
        match tokio::time::timeout(share, running.next()).await {
            Ok(Some((index, Ok(connection)))) => {
                server.last_choice.set(index);
                return Ok(connection);
            }
            Ok(Some((index, Err(error)))) => failures.push((choices[index].host, error)),
            Ok(None) => return Err(all_failed(&failures)),
            Err(_still_silent) => {}
        }
    }
}

fn all_failed(failures: &[(&Host, DbError)]) -> DbError {
    // A wrong password or certificate needs a person, so it outranks a host that is down.
    let lasting = failures.iter().map(|(_, error)| error.fault).find(|fault| !fault.is_outage());
    let describe = |(host, error): &(&Host, DbError)| {
        let place = host.socket.as_deref().or(host.name.as_deref()).unwrap_or("the default host");
        let port = host.port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{place}{port}: {error}")
    };
    let reasons: Vec<_> = failures.iter().map(describe).collect();
    DbError::new(lasting.unwrap_or(Fault::Unreachable), reasons.join("; "))
}
