//! Runs the streams of an HTTP/2 connection.

use std::sync::Arc;
use std::task::{Context, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

/// Runs a connection's new HTTP/2 streams once it has read all that it can, so that their answers
/// leave in one write. A stream gets a task of its own only if it has to wait, which a hit doesn't.
#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        self.0.lock().push(Box::pin(stream));
    }
}

impl Streams {
    /// Polls each new stream once, and spawns those that must wait. Returns whether there were any.
    pub fn run(&self) -> bool {
        let streams = std::mem::take(&mut *self.0.lock());
        let any = !streams.is_empty();
        for mut stream in streams {
            if stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                tokio::spawn(stream);
            }
        }
        any
    }
}
