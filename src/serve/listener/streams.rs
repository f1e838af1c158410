//! Runs the streams of an HTTP/2 connection, all in the connection's own task.
//!
//! With tasks of their own, thousands of streams could stop waiting and make their answers before any
//! connection had its turn to pay for them, and would outlive a connection that was closed for its debt.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::gauge::Gauge;

/// So many waiting streams may go on before the connection settles up. Each can make one small answer.
const RESUMED_A_TURN: usize = 32;

type Stream = BoxFuture<'static, ()>;

/// Where hyper leaves each new stream.
#[derive(Clone, Default)]
pub struct Arrivals(Arc<Mutex<Vec<Stream>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Arrivals {
    fn execute(&self, stream: F) {
        self.0.lock().push(Box::pin(stream));
    }
}

#[derive(Default)]
pub struct Streams {
    pub arrivals: Arrivals,
    waiting: FuturesUnordered<Stream>,
    /// How many of those have been polled in this turn.
    resumed: Arc<Gauge>,
}

impl Streams {
    /// Polls the waiting streams that have been woken. It is called once in each turn.
    #[inline]
    pub fn resume(&mut self, cx: &mut Context<'_>) {
        self.resumed.set(0);
        while !self.waiting.is_empty() && self.waiting.poll_next_unpin(cx).is_ready() {}
    }

    /// Polls each new stream, and returns whether there were any. It is called once the connection has
    /// read all that it can, so that their answers leave in one write.
    pub fn start(&mut self, cx: &mut Context<'_>) -> bool {
        let arrivals = std::mem::take(&mut *self.arrivals.0.lock());
        let any = !arrivals.is_empty();
        for mut stream in arrivals {
            // A hit ends here, and so needs no place among the waiting.
            if stream.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.keep(stream);
                // It has yet to be given a real waker, which the next turn does.
                cx.waker().wake_by_ref();
            }
        }
        any
    }

    fn keep(&mut self, mut stream: Stream) {
        let resumed = self.resumed.clone();
        self.waiting.push(Box::pin(poll_fn(move |cx| {
            if resumed.get() == RESUMED_A_TURN {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            resumed.add(1);
            stream.poll_unpin(cx)
        })));
    }
}
