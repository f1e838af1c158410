//! Two baselines: the service that teams write by hand, and a server that does nothing at all.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use redis::aio::MultiplexedConnection;
use sqlx::mysql::MySqlPoolOptions;
use sqlx::postgres::PgPoolOptions;
use tokio::net::TcpListener;

#[derive(Clone)]
enum Pool {
    Postgres(sqlx::PgPool),
    MySql(sqlx::MySqlPool),
}

#[derive(serde::Serialize)]
struct Track {
    track_id: i32,
    name: String,
    album_id: i32,
    media_type_id: i32,
    genre_id: i32,
    composer: Option<String>,
    milliseconds: i32,
    bytes: i32,
    unit_price: f64,
}

/// Padded as redis-benchmark pads its random keys.
pub fn redis_key(id: u64) -> String {
    format!("t:{id:012}")
}

async fn listen(port: &str) -> TcpListener {
    TcpListener::bind(format!("127.0.0.1:{port}")).await.unwrap()
}

pub async fn constant(port: &str, body: &str) {
    let listener = listen(port).await;
    let body: &'static str = body.to_owned().leak();
    let answer = move |_| {
        let mut response = http::Response::new(Full::<bytes::Bytes>::from(body));
        response
            .headers_mut()
            .insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
        std::future::ready(Ok::<_, !>(response))
    };
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        let mut builder = hyper::server::conn::http1::Builder::new();
        tokio::spawn(
            builder.pipeline_flush(true).serve_connection(TokioIo::new(stream), service_fn(answer)),
        );
    }
}

/// Cache-aside with a prepared query for each miss, on as many connections as Seawall's default.
pub async fn serve(port: &str, database: &str, redis: &str) {
    let pool = if database.starts_with("postgres") {
        Pool::Postgres(PgPoolOptions::new().max_connections(8).connect(database).await.unwrap())
    } else {
        Pool::MySql(MySqlPoolOptions::new().max_connections(8).connect(database).await.unwrap())
    };
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let redis = redis::Client::open(redis)
        .unwrap()
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap();
    let routes =
        Router::new().route("/v1/track/{id}", get(cached)).route("/direct/track/{id}", get(direct));
    let listener = listen(port).await.tap_io(|stream| stream.set_nodelay(true).unwrap());
    axum::serve(listener, routes.with_state((pool, redis))).await.unwrap();
}

async fn cached(
    State((pool, mut redis)): State<(Pool, MultiplexedConnection)>,
    Path(id): Path<u64>,
) -> Response {
    let key = redis_key(id);
    let mut json =
        redis::cmd("GET").arg(&key).query_async::<Option<Vec<u8>>>(&mut redis).await.unwrap();
    if json.is_none() {
        json = load(&pool, id).await;
        if let Some(json) = &json {
            redis::cmd("SET")
                .arg(&key)
                .arg(json)
                .arg("EX")
                .arg(3600)
                .exec_async(&mut redis)
                .await
                .unwrap();
        }
    }
    respond(json)
}

async fn direct(
    State((pool, _)): State<(Pool, MultiplexedConnection)>,
    Path(id): Path<u64>,
) -> Response {
    respond(load(&pool, id).await)
}

fn respond(json: Option<Vec<u8>>) -> Response {
    json.map_or(StatusCode::NOT_FOUND.into_response(), |json| {
        ([(CONTENT_TYPE, "application/json")], json).into_response()
    })
}

async fn load(pool: &Pool, id: u64) -> Option<Vec<u8>> {
    macro_rules! select {
        ($price:literal, $id:literal) => {
            concat!("select track_id, name, album_id, media_type_id, genre_id, composer, milliseconds, bytes, ", $price, " from track where track_id = ", $id)
        };
    }
    let row = match pool {
        Pool::Postgres(pool) => {
            sqlx::query_as(select!("unit_price::float8", "$1"))
                .bind(id as i32)
                .fetch_optional(pool)
                .await
        }
        Pool::MySql(pool) => {
            sqlx::query_as(select!("unit_price + 0e0", "?"))
                .bind(id as i32)
                .fetch_optional(pool)
                .await
        }
    };
    let (
        track_id,
        name,
        album_id,
        media_type_id,
        genre_id,
        composer,
        milliseconds,
        bytes,
        unit_price,
    ) = row.unwrap()?;
    serde_json::to_vec(&Track {
        track_id,
        name,
        album_id,
        media_type_id,
        genre_id,
        composer,
        milliseconds,
        bytes,
        unit_price,
    })
    .ok()
}
