//! RFC 9457 problems: the one place where errors become HTTP.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use serde::Serialize;

use crate::config::select::BadSelect;
use crate::db::Unreadable;
use crate::load::Failure;
use crate::model::key::BadKey;
use crate::read::ReadError;

pub type Response = http::Response<Full<Bytes>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    BadKey,
    BadRequest,
    Unauthorized,
    ForeignOrigin,
    Forbidden,
    Absent,
    UnknownTable,
    NotFound,
    MethodNotAllowed,
    SlowClient,
    TooLarge,
    Unavailable,
    UnreadableRow,
    TooManyConnections,
    SnapshotFailed,
    ReloadRefused,
}

impl Kind {
    fn describe(self) -> (StatusCode, &'static str) {
        match self {
            Kind::BadKey => (StatusCode::BAD_REQUEST, "Not a key of this table"),
            Kind::BadRequest => (StatusCode::BAD_REQUEST, "Malformed request"),
            Kind::Unauthorized => (StatusCode::UNAUTHORIZED, "Bearer token missing or wrong"),
            Kind::ForeignOrigin => (StatusCode::FORBIDDEN, "Foreign Host or Origin"),
            Kind::Forbidden => (StatusCode::FORBIDDEN, "This client may not read that"),
            Kind::ReloadRefused => (StatusCode::CONFLICT, "The settings were not reloaded"),
            Kind::Absent => (StatusCode::NOT_FOUND, "No such row"),
            Kind::UnknownTable => (StatusCode::NOT_FOUND, "No such table is served"),
            Kind::NotFound => (StatusCode::NOT_FOUND, "Nothing is here"),
            Kind::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "Method not allowed"),
            Kind::SlowClient => (StatusCode::REQUEST_TIMEOUT, "The request came too slowly"),
            Kind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "Past a limit"),
            Kind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "No answer can be given now"),
            Kind::UnreadableRow => (StatusCode::SERVICE_UNAVAILABLE, "The row can't be served"),
            Kind::TooManyConnections => (StatusCode::SERVICE_UNAVAILABLE, "Too many connections"),
            Kind::SnapshotFailed => {
                (StatusCode::SERVICE_UNAVAILABLE, "The snapshot was not written")
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
pub struct Problem {
    /// `urn:seawall:problem:` and the kind, such as `absent` or `unavailable`.
    #[serde(rename = "type", serialize_with = "as_urn")]
    #[schema(value_type = String)]
    kind: Kind,
    title: &'static str,
    status: u16,
    #[schema(value_type = String)]
    detail: Cow<'static, str>,
    /// Which of the request's ids it is about, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    #[serde(skip)]
    allow: Option<&'static str>,
}

fn as_urn<S: serde::Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("urn:seawall:problem:{}", <&str>::from(kind)))
}

impl Problem {
    pub fn new(kind: Kind, detail: impl Into<Cow<'static, str>>) -> Problem {
        let (status, title) = kind.describe();
        Problem {
            kind,
            title,
            status: status.as_u16(),
            detail: detail.into(),
            index: None,
            allow: None,
        }
    }

    pub fn allow_only(methods: &'static str) -> Problem {
        Problem {
            allow: Some(methods),
            ..Problem::new(Kind::MethodNotAllowed, format!("use {methods}"))
        }
    }

    /// Says which of a batch's ids it is about.
    pub fn at(self, index: usize) -> Problem {
        Problem {
            detail: format!("ids[{index}]: {}", self.detail).into(),
            index: Some(index),
            ..self
        }
    }

    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// Whether the same request may work later.
    pub fn is_passing(&self) -> bool {
        self.kind == Kind::Unavailable
    }

    pub fn append_to(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(out, self).expect("strings and numbers serialise");
    }

    pub fn response(&self) -> Response {
        let mut body = Vec::with_capacity(160);
        self.append_to(&mut body);
        let mut response = Response::new(Full::new(Bytes::from(body)));
        *response.status_mut() = self.kind.describe().0;
        let extra = match self.status {
            401 => Some((WWW_AUTHENTICATE, "Bearer")),
            503 => Some((RETRY_AFTER, "1")),
            _ => self.allow.map(|methods| (ALLOW, methods)),
        };
        let headers = [(CONTENT_TYPE, "application/problem+json"), (CACHE_CONTROL, "no-store")];
        let headers = headers.into_iter().chain(extra);
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<BadKey> for Problem {
    fn from(bad: BadKey) -> Problem {
        let kind = if bad == BadKey::TooLong { Kind::TooLarge } else { Kind::BadKey };
        Problem::new(kind, bad.to_string())
    }
}

impl From<&Failure> for Problem {
    fn from(failure: &Failure) -> Problem {
        let kind = match failure {
            Failure::BadKey(bad) => return bad.clone().into(),
            Failure::RowTooLarge { .. } | Failure::Unreadable(Unreadable::LongList) => {
                Kind::TooLarge
            }
            Failure::Unreadable(_) => Kind::UnreadableRow,
            _ => Kind::Unavailable,
        };
        Problem::new(kind, failure.to_string())
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Problem {
        match error {
            ReadError::Forbidden { .. } => Problem::new(Kind::Forbidden, error.to_string()),
            ReadError::UnknownName(why) => Problem::new(Kind::UnknownTable, why),
            ReadError::BadId { why, index: Some(index) } => Problem::from(why).at(index),
            ReadError::BadId { why, index: None } => why.into(),
            ReadError::BadSelect(BadSelect::Wrong(_)) | ReadError::NotAList => {
                Problem::new(Kind::BadRequest, error.to_string())
            }
            ReadError::BadSelect(_)
            | ReadError::TooManyIds
            | ReadError::TooManyRows
            | ReadError::TooLarge { .. } => Problem::new(Kind::TooLarge, error.to_string()),
            ReadError::Refused(failure) => Problem::from(&failure),
        }
    }
}

impl axum::response::IntoResponse for Problem {
    fn into_response(self) -> axum::response::Response {
        self.response().map(axum::body::Body::new)
    }
}
