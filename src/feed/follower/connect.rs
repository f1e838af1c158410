//! The follower's connection. Whichever server it reaches is the one that the sidecar follows.

use std::sync::Arc;

use super::{Follower, FollowerTask};
use crate::cache::Invalidation;
use crate::catalog;
use crate::config::Settings;
use crate::db::{DbError, Identity, identity};
use crate::feed::FeedConnection;
use crate::model::flush::FlushCause;

impl Follower {
    /// Opens a connection to whichever server the address leads to, and follows that one from now on.
    async fn connect(&self, settings: &Settings) -> Result<FeedConnection, DbError> {
        let mut connection = FeedConnection::open(settings).await?;
        let server = Identity::of(&mut connection.session).await?;
        if self.pool.server().is_some_and(|followed| *followed == server) {
            return Ok(connection);
        }
        // This comes first, so that no query on the old server can store a row after what follows.
        self.pool.follow(None);
        if self.progress.server().is_some() {
            tracing::warn!("the database restarted, or is another server or role than before");
            for table in self.catalog.tables() {
                if table.shape.is_followed() && table.is_self_contained() {
                    // The next poll either shows that nothing was lost, or reports a gap.
                    table.cache.distrust_rows_before(self.clock.now());
                } else {
                    table.cache.lock().invalidate(Invalidation::Everything(FlushCause::Server));
                }
            }
        }
        // The tables may differ there, and no query may run on it by the old server's definitions.
        catalog::describe_all(&self.catalog, &mut connection).await?;
        self.follow(server);
        Ok(connection)
    }

    pub(super) fn follow(&self, server: Identity) {
        let server = Arc::new(server);
        self.progress.set_server(server.clone());
        self.pool.follow(Some(server));
    }
}

impl FollowerTask {
    /// Whether a new connection has to find out which server the address leads to, and as whom.
    pub(in crate::feed) fn must_connect(&self) -> bool {
        let Follower { settings, pool, .. } = &self.follower;
        !Arc::ptr_eq(&settings.get(), &self.settings) || pool.has_moved() || pool.server().is_none()
    }

    pub(in crate::feed) async fn current_connection(&mut self) -> Result<FeedConnection, DbError> {
        let follower = &self.follower;
        follower.pool.reach().await?;
        let settings = follower.settings.get();
        let was_reloaded = !Arc::ptr_eq(&settings, &self.settings);
        let is_same_kind = settings.feed.kind == self.settings.feed.kind;
        let has_moved = follower.pool.take_move();
        self.settings = settings;
        let mut connection = match self.connection.take() {
            Some(connection) if !was_reloaded && !has_moved => connection,
            old => {
                let feed = old.map(|connection| connection.feed).or(self.spare_feed.take());
                let server = follower.pool.server();
                let mut connection = follower.connect(&self.settings).await?;
                // A stream that is kept has no gap.
                if let Some(mut feed) = feed.filter(|_| is_same_kind)
                    && server.is_some_and(|server| follower.pool.follows(&server))
                    && feed.move_to_new_session(&self.settings.database.url)
                {
                    connection.feed = feed;
                }
                connection
            }
        };
        // New connections fail, as when the password is wrong on a server that was switched to. If the
        // server that is followed takes no writes, they may be going elsewhere.
        if follower.pool.take_failed_checks()
            && identity::is_read_only(&mut connection.session).await?
        {
            follower.pool.follow(None);
            connection = follower.connect(&self.settings).await?;
        }
        Ok(connection)
    }
}
