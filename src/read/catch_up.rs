//! For a caller who has just written, and wants its next plain read to show that.

use tokio::time::Instant;

use super::room::Room;
use super::{Answer, Answers, ClientId, Ids, KeyParser, ReadError, ReadOptions, Reader, Subject};
use crate::catalog::Table;
use crate::model::clock::Time;

impl Reader {
    /// Returns once later reads of these ids reflect every commit that had finished by `arrived`.
    pub async fn catch_up(
        &self,
        name: &str,
        ids: &impl Ids,
        arrived: Time,
        client: Option<ClientId>,
    ) -> Result<(), ReadError> {
        let deadline = Instant::now() + self.timeout();
        let subject = Subject::whole(name);
        client.map(|client| self.permit(client, subject)).transpose()?;
        let strict = ReadOptions { strict: true, client, ..ReadOptions::default() };
        if let Ok(form) = self.form(subject, None)? {
            let (listing, top) = (&form.listings[0], &form.tables[0]);
            let mut asked = Answers::new(listing.clone(), strict, arrived, Room::default());
            asked.parse(ids, KeyParser::new(&top.shape.key, &listing.settings))?;
            if form.is_followed
                && self.wait_for_feed(arrived, deadline).await
                && form.tables.iter().all(|table| is_vouched_for(table))
            {
                return Ok(());
            }
            // Even if the database can't be asked below, the copies that the caller doubts are gone.
            let mut fence = top.cache.lock();
            asked.keys.iter().for_each(|key| fence.drop_key(key));
        }
        // Reads never go backwards, so later ones are as new as this. It reaches every part of a document.
        let answers = self.finish(subject, ids, strict, None).await?;
        let failure = answers.by_key().find_map(|(_, answer)| match answer {
            Answer::Failed(failure) if !failure.is_about_the_row() => Some(failure.clone()),
            _ => None,
        });
        failure.map_or(Ok(()), |failure| Err(ReadError::Refused(failure)))
    }
}

/// Whether a feed that has caught up has dropped all that changed. A replica's says nothing of its primary.
fn is_vouched_for(table: &Table) -> bool {
    !table.shape.replica && !table.cache.is_suspended() && !table.cache.is_retired()
}
