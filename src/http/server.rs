//! Accepts connections, within a limit, and serves HTTP/1.1 and h2c on them until told to drain.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto::Builder;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::watchdog::{Activity, Watch, Watched};
use super::{Kind, Problem};
use crate::config::Address;

/// Connections past the limit that may be held at once, to be told so.
const REFUSING: usize = 64;
/// A request's line and headers. hyper allows 64 KiB of it for the URL.
const MAX_HEAD_BYTES: usize = 128 << 10;

pub struct Server {
    socket: Socket,
    address: Address,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

type Stream = Either<TcpStream, UnixStream>;

/// Runs a connection's new HTTP/2 streams once it has read all that it can, so that their answers
/// leave in one write. A stream gets a task of its own only if it has to wait, which a hit doesn't.
#[derive(Clone, Default)]
struct Streams(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        self.0.lock().push(Box::pin(stream));
    }
}

impl Streams {
    /// False if there were none.
    fn run(&self) -> bool {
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

impl Server {
    pub fn bind(address: &Address) -> io::Result<Server> {
        match address {
            Address::Tcp(address) => {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind(*address)?;
                let listener = socket.listen(4096)?;
                Ok(Server {
                    address: Address::Tcp(listener.local_addr()?),
                    socket: Socket::Tcp(listener),
                })
            }
            Address::Unix(path) => {
                remove_if_abandoned(path);
                Ok(Server {
                    socket: Socket::Unix(UnixListener::bind(path)?),
                    address: address.clone(),
                })
            }
        }
    }

    /// With the port that was chosen, if it was given as 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Returns when `stop` is cancelled and the requests under way are answered.
    /// `working` gives the longest that an answer may take.
    pub async fn serve<S, B>(
        self,
        service: S,
        limit: usize,
        working: impl Fn() -> Duration,
        stop: CancellationToken,
    ) where
        S: Service<
                Request<Incoming>,
                Response = Response<B>,
                Error = Infallible,
                Future: Send + 'static,
            > + Clone
            + Send
            + 'static,
        B: http_body::Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        let (mut tasks, mut watches) = (JoinSet::new(), HashMap::new());
        let mut tick = tokio::time::interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(ended) = tasks.join_next_with_id() => {
                    watches.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                _ = tick.tick() => {
                    let (now, working, crowded) = (Instant::now(), working(), watches.len() >= limit);
                    watches.values_mut().for_each(|watch: &mut Watch| watch.inspect(now, working, crowded));
                }
                stream = self.socket.accept() => {
                    let activity = Arc::<Activity>::default();
                    let task = match tasks.len().checked_sub(limit) {
                        None => tasks.spawn(converse(stream, service.clone(), activity.clone())),
                        Some(..REFUSING) => tasks.spawn(refuse(stream, limit)),
                        Some(_) => continue,
                    };
                    watches.insert(task.id(), Watch::new(activity, task));
                }
            }
        }
        drop(self);
        watches.values().for_each(Watch::close);
        let drained = async { while tasks.join_next().await.is_some() {} };
        _ = tokio::time::timeout(
            working().min(Duration::from_secs(20)) + Duration::from_secs(1),
            drained,
        )
        .await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            _ = std::fs::remove_file(path);
        }
    }
}

impl Socket {
    async fn accept(&self) -> Stream {
        loop {
            let accepted = match self {
                Socket::Unix(listener) => {
                    listener.accept().await.map(|(stream, _)| Either::Right(stream))
                }
                Socket::Tcp(listener) => listener.accept().await.map(|(stream, _)| {
                    // With Nagle's algorithm on, pipelined answers stall for 40 ms.
                    _ = stream.set_nodelay(true);
                    Either::Left(stream)
                }),
            };
            match accepted {
                Ok(stream) => return stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}

/// A killed process leaves its socket's file behind.
fn remove_if_abandoned(path: &Path) {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(refused) {
        _ = std::fs::remove_file(path);
    }
}

async fn converse<S, B>(stream: Stream, service: S, activity: Arc<Activity>)
where
    S: Service<
            Request<Incoming>,
            Response = Response<B>,
            Error = Infallible,
            Future: Send + 'static,
        >,
    B: http_body::Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>>
        + Send
        + 'static,
{
    let streams = Streams::default();
    let mut builder = Builder::new(streams.clone());
    builder.http1().pipeline_flush(true).max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
    builder.http2().max_header_list_size(MAX_HEAD_BYTES as u32).max_concurrent_streams(1024);
    let mut connection = pin!(
        builder.serve_connection(TokioIo::new(Watched::new(stream, activity.clone())), service)
    );
    let (mut registered, mut closing) = (false, false);
    let served = std::future::poll_fn(|cx| {
        // A task's waker never changes, so this is done once, not for each request.
        if !std::mem::replace(&mut registered, true) {
            activity.waker.register(cx.waker());
        }
        if activity.closing.load(Relaxed) && !std::mem::replace(&mut closing, true) {
            connection.as_mut().graceful_shutdown();
        }
        loop {
            let polled = connection.as_mut().poll(cx);
            if polled.is_ready() || !streams.run() {
                return polled;
            }
        }
    });
    _ = served.await;
}

async fn refuse(stream: Stream, limit: usize) {
    let service = service_fn(move |_| {
        let mut response =
            Problem::new(Kind::TooManyConnections, format!("this listener takes {limit} at once"))
                .response();
        response
            .headers_mut()
            .insert(http::header::CONNECTION, http::HeaderValue::from_static("close"));
        std::future::ready(Ok::<_, Infallible>(response))
    });
    _ = tokio::time::timeout(Duration::from_secs(1), converse(stream, service, Arc::default()))
        .await;
}
