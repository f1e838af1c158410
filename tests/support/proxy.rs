//! A TCP proxy that records statements, and holds, delays, cuts or swallows traffic.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use super::wire::Protocol;
use super::wire::Request;
use super::{eventually, millis, seconds};

/// What a statement is for, by the comment that the sidecar puts in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Misses, refreshes and audits.
    Rows,
    Warm,
    Scan,
    /// Polls, and the streams of MySQL's binlog and of logical decoding.
    Feed,
    /// The versions of PostgreSQL's tables.
    Definitions,
    Probe,
    Other,
}

impl Traffic {
    /// Everything that the query budget covers.
    pub const TABLE_READS: &[Traffic] = &[Traffic::Rows, Traffic::Warm, Traffic::Scan];

    fn of(sql: &[u8]) -> Traffic {
        use Traffic::*;
        [
            ("rows", Rows),
            ("warm", Warm),
            ("scan", Scan),
            ("feed", Feed),
            ("definitions", Definitions),
            ("probe", Probe),
        ]
        .into_iter()
        .find(|(tag, _)| {
            memchr::memmem::find(sql, format!("/* seawall:{tag} */").as_bytes()).is_some()
        })
        .map_or(Other, |(_, traffic)| traffic)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Request,
    Reply,
}

struct Trap {
    side: Side,
    traffic: Traffic,
    capacity: usize,
    caught: AtomicUsize,
    opened: CancellationToken,
}

/// Holds traffic until it is opened or dropped.
pub struct Gate(Arc<Trap>);

impl Gate {
    /// Waits until something is held.
    pub async fn reached(&self) {
        eventually("traffic to reach the gate", async || self.held() > 0).await;
    }

    pub fn held(&self) -> usize {
        self.0.caught.load(Ordering::SeqCst)
    }

    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.opened.cancel();
    }
}

#[derive(Default)]
struct State {
    statements: Vec<(Instant, Traffic)>,
    connections: usize,
    upstream: u16,
    /// Each trap, with the number of messages that it has taken.
    traps: Vec<(Arc<Trap>, usize)>,
    delay: Option<(Option<Traffic>, RangeInclusive<u64>)>,
    cut: CancellationToken,
    swallow: CancellationToken,
}

impl State {
    fn trap(&mut self, side: Side, traffic: Traffic) -> Option<Arc<Trap>> {
        self.traps.retain(|(trap, taken)| *taken < trap.capacity && !trap.opened.is_cancelled());
        let (trap, taken) =
            self.traps.iter_mut().find(|(trap, _)| trap.side == side && trap.traffic == traffic)?;
        *taken += 1;
        Some(trap.clone())
    }

    fn delay(&self, traffic: Traffic) -> Option<Duration> {
        let (only, range) = self.delay.as_ref()?;
        only.is_none_or(|only| only == traffic).then(|| millis(fastrand::u64(range.clone())))
    }
}

pub struct Proxy {
    port: u16,
    state: Arc<Mutex<State>>,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Starts a proxy in front of the loopback port `upstream`.
    pub async fn start(protocol: Protocol, upstream: u16) -> Proxy {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(Mutex::new(State { upstream, ..State::default() }));
        let shared = state.clone();
        let accepting = tokio::spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let traffic = Mutex::new(Traffic::Other);
                links.spawn(Link { protocol, state: shared.clone(), traffic }.run(client));
                while links.try_join_next().is_some() {}
            }
        });
        Proxy { port, state, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many such statements have been sent to the database.
    pub fn count(&self, traffic: Traffic) -> usize {
        self.times(&[traffic]).len()
    }

    /// The most such statements in any one second.
    pub fn busiest_second(&self, traffic: &[Traffic]) -> usize {
        let times = self.times(traffic);
        let from =
            |start: usize| times[start..].partition_point(|t| *t < times[start] + seconds(1));
        (0..times.len()).map(from).max().unwrap_or(0)
    }

    pub fn times(&self, traffic: &[Traffic]) -> Vec<Instant> {
        let statements = &self.state.lock().statements;
        statements.iter().filter(|(_, kind)| traffic.contains(kind)).map(|(at, _)| *at).collect()
    }

    /// How many connections clients have attempted.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }

    /// Keeps every such statement from the database.
    pub fn hold_requests(&self, traffic: Traffic) -> Gate {
        self.gate(Side::Request, traffic, usize::MAX)
    }

    /// Lets the database answer the next such statement in full, and holds that answer.
    pub fn hold_next_reply(&self, traffic: Traffic) -> Gate {
        self.gate(Side::Reply, traffic, 1)
    }

    /// Keeps all news of changes from the sidecar, on old connections and new.
    pub fn hold_feed(&self) -> Gate {
        self.gate(Side::Reply, Traffic::Feed, usize::MAX)
    }

    fn gate(&self, side: Side, traffic: Traffic, capacity: usize) -> Gate {
        let (caught, opened) = Default::default();
        let trap = Arc::new(Trap { side, traffic, capacity, caught, opened });
        self.state.lock().traps.push((trap.clone(), 0));
        Gate(trap)
    }

    /// Delays replies, all or one kind, each by a random number of milliseconds in `range`.
    pub fn delay(&self, only: Option<Traffic>, range: RangeInclusive<u64>) {
        self.state.lock().delay = Some((only, range));
    }

    pub fn stop_delaying(&self) {
        self.state.lock().delay = None;
    }

    /// Sends new connections to another port, as a moved address does. Open ones stay where they are.
    pub fn redirect(&self, upstream: u16) {
        self.state.lock().upstream = upstream;
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        std::mem::take(&mut self.state.lock().cut).cancel();
    }

    /// Makes every open connection go quiet without closing, as a lost route does. New ones work.
    pub fn black_hole(&self) {
        std::mem::take(&mut self.state.lock().swallow).cancel();
    }
}

/// One client's connection.
struct Link {
    protocol: Protocol,
    state: Arc<Mutex<State>>,
    /// The statement that the server's bytes now answer.
    traffic: Mutex<Traffic>,
}

impl Link {
    async fn run(self, mut client: TcpStream) -> io::Result<()> {
        let (cut, swallow, upstream) = {
            let mut state = self.state.lock();
            state.connections += 1;
            (state.cut.clone(), state.swallow.clone(), state.upstream)
        };
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = cut.cancelled() => {}
            () = swallow.cancelled() => cut.cancelled().await,
            ended = self.pass_requests(from_client, to_server) => ended?,
            ended = self.pass_replies(from_server, to_client) => ended?,
        }
        Ok(())
    }

    async fn pass_requests(&self, from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut from = BufReader::new(from);
        let mut is_first = true;
        loop {
            let message = self.protocol.read_message(&mut from, is_first).await?;
            is_first = false;
            let traffic = match self.protocol.parse(&message) {
                Request::Query(sql) => Traffic::of(sql),
                Request::Stream => Traffic::Feed,
                Request::Other => Traffic::Other,
            };
            *self.traffic.lock() = traffic;
            let trap = {
                let mut state = self.state.lock();
                state.statements.push((Instant::now(), traffic));
                state.trap(Side::Request, traffic)
            };
            if let Some(trap) = trap {
                trap.caught.fetch_add(1, Ordering::SeqCst);
                trap.opened.cancelled().await;
            }
            to.write_all(&message).await?;
        }
    }

    async fn pass_replies(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut reply = Vec::with_capacity(64 * 1024);
        while from.read_buf(&mut reply).await? > 0 {
            let traffic = *self.traffic.lock();
            let (trap, delay) = {
                let mut state = self.state.lock();
                (state.trap(Side::Reply, traffic), state.delay(traffic))
            };
            if let Some(trap) = trap {
                // A test that goes on to write must know that the read has finished.
                while traffic != Traffic::Feed
                    && !self.protocol.is_whole_reply(&reply)
                    && from.read_buf(&mut reply).await? > 0
                {}
                trap.caught.fetch_add(1, Ordering::SeqCst);
                trap.opened.cancelled().await;
            }
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            to.write_all(&reply).await?;
            reply.clear();
        }
        Ok(())
    }
}
