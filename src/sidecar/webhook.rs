//! Posts each change of level to `degrade.webhook`, from a task of its own.

use std::time::Duration;

use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::config::{Secret, Settings};
use crate::guard::LevelChange;
use crate::util::Live;

const TIMEOUT: Duration = Duration::from_secs(3);

/// A receiver too slow to keep up loses the oldest changes.
pub async fn run(settings: Live<Settings>, mut changes: Receiver<LevelChange>) {
    loop {
        let change = match changes.recv().await {
            Ok(change) => change,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        let settings = settings.get();
        let Some(url) = &settings.degrade.webhook else { continue };
        let LevelChange { level, previous, reason } = change;
        let database = settings.database.url.to_string();
        // `text` is what chat services show.
        let text = format!("Seawall on {database}: {previous} → {level}: {reason}");
        let body = serde_json::json!({ "level": level, "previous": previous, "reason": reason, "database": database, "text": text });
        for attempts_left in [1, 0] {
            match post(url, &body).await {
                Ok(()) => break,
                // The URL is often the secret.
                Err(error) if attempts_left == 0 => {
                    tracing::warn!(error = %error.without_url(), "the webhook failed")
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    }
}

async fn post(url: &Secret, body: &serde_json::Value) -> reqwest::Result<()> {
    let client = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    client.post(url.expose()).json(body).send().await?.error_for_status().map(drop)
}
