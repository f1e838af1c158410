//! The console's files, embedded in the binary.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::Admin;
use crate::serve::Problem;

/// Nothing from elsewhere, nothing inline, and no framing.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const PAGE: &str = include_str!("console/index.html");

/// Gives each file's name under `/console/`, its type and its text.
macro_rules! embed {
    ($($media_type:literal: [$($name:literal),+ $(,)?],)+) => {
        &[$($(($name, $media_type, include_str!(concat!("console/", $name))),)+)+]
    };
}

const ASSETS: &[(&str, &str, &str)] = embed! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": ["style.css", "vendor/uPlot.min.css"],
    "text/plain; charset=utf-8": ["vendor/uPlot.LICENSE"],
    "text/javascript; charset=utf-8": [
        "api.js",
        "chart.js",
        "charts.js",
        "confirm.js",
        "degrade.js",
        "dom.js",
        "drop-table.js",
        "forecast.js",
        "form.js",
        "format.js",
        "header.js",
        "history.js",
        "ids.js",
        "json.js",
        "login.js",
        "lookup.js",
        "main.js",
        "misses.js",
        "rates.js",
        "summary.js",
        "tables.js",
        "top.js",
        "warmup.js",
        "vendor/uPlot.iife.min.js",
    ],
};

fn file(media_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}

pub async fn page() -> Response {
    file("text/html; charset=utf-8", PAGE)
}

/// The page, with the status and the challenge of a refusal.
pub fn locked(problem: &Problem) -> Response {
    let (mut refusal, _) = problem.response().into_parts();
    refusal.headers.remove(CONTENT_TYPE);
    refusal.headers.remove(CONTENT_LENGTH);
    (refusal, file("text/html; charset=utf-8", PAGE)).into_response()
}

/// They hold no data, so they need no token.
pub fn assets() -> Router<Arc<Admin>> {
    ASSETS.iter().fold(Router::new(), |router, &(name, media_type, text)| {
        router.route(&format!("/console/{name}"), get(async move || file(media_type, text)))
    })
}
