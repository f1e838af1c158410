//! The news that one client has yet to be sent.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Recipient;
use crate::model::key::KeyList;

/// With more names than this waiting, the client is told to drop everything instead.
const MOST_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Inbox {
    state: Mutex<State>,
    /// So that a connection can look for news without the lock.
    has_news: AtomicBool,
    waker: AtomicWaker,
    /// The number of the last post that needs no more waiting for.
    delivered: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    news: Option<News>,
    bytes: usize,
    posts: u64,
    is_closed: bool,
}

pub enum News {
    /// The answers to drop, named as the client asked for them.
    Names(KeyList),
    Everything,
}

impl Inbox {
    pub fn post_everything(&self) {
        self.change(|state| state.news = Some(News::Everything));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.posts += 1;
        self.has_news.store(true, Relaxed);
        drop(state);
        self.waker.wake();
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    pub fn poll_news(&self, cx: &mut Context<'_>) -> Poll<()> {
        // The waker first, or a post just after the look would wake nobody.
        self.waker.register(cx.waker());
        if self.has_news() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Gives the news, and the number for [`Inbox::note_delivered`] once it has been sent.
    pub fn take(&self) -> Option<(News, u64)> {
        let mut state = self.state.lock();
        self.has_news.store(false, Relaxed);
        state.bytes = 0;
        Some((state.news.take()?, state.posts))
    }

    pub fn note_delivered(&self, posts: u64) {
        self.delivered.send_replace(posts);
    }

    /// Nobody is to wait for a client that takes nothing, until the next [`Inbox::note_delivered`].
    pub fn note_stalled(&self) {
        self.note_delivered(u64::MAX);
    }

    /// Waits until all that has been posted by now is on the wire, or the client has stalled or gone.
    pub fn delivery(&self) -> impl Future<Output = ()> + use<> {
        let posts = self.state.lock().posts;
        let mut delivered = self.delivered.subscribe();
        async move { _ = delivered.wait_for(|delivered| *delivered >= posts).await }
    }

    /// Other connections may still be reading on its behalf, and are then given no watch.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.note_stalled();
    }
}

impl Recipient for Inbox {
    fn post(&self, name: &[u8]) {
        self.change(|state| {
            state.bytes += name.len() + 1;
            match state.news.get_or_insert_with(|| News::Names(KeyList::default())) {
                News::Names(names) if state.bytes <= MOST_BYTES => names.push(name),
                news => *news = News::Everything,
            }
        });
    }

    fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }
}
