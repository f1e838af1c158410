//! The listeners' certificate and key: `[tls]`.

use std::fmt;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::section::Section;

#[derive(Clone)]
pub struct TlsSettings {
    /// It offers HTTP/2 as well as HTTP/1.1.
    pub for_http: Arc<ServerConfig>,
    pub for_resp: Arc<ServerConfig>,
}

impl fmt::Debug for TlsSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TlsSettings(..)")
    }
}

pub(super) fn tls(mut section: Section<'_>) -> Option<TlsSettings> {
    if section.has("cert_file") || section.has("key_file") {
        section.require("cert_file", "");
        section.require("key_file", "");
    }
    let chain = chain(&mut section);
    let key = section.parse_with("key_file", |path| {
        let pem = read_pem(path)?;
        // The parser's own message may quote a line of the key.
        PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| format!("{path} holds no private key in PEM form, or an encrypted one"))
    });
    let provider = crate::tls_provider().into();
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let (chain, key) = (chain?, key?);
    let config =
        builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let for_resp = config
        .inspect_err(|error| {
            section.complain("key_file", format_args!("doesn't go with cert_file, or is not RSA of 2048 bits or more, P-256, P-384 or Ed25519: {error}"))
        })
        .ok()?;
    let mut for_http = for_resp.clone();
    for_http.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Some(TlsSettings { for_http: for_http.into(), for_resp: for_resp.into() })
}

/// The listeners' own certificate comes first.
pub(super) fn chain(section: &mut Section<'_>) -> Option<Vec<CertificateDer<'static>>> {
    section.parse_with("cert_file", |path| {
        let pem = read_pem(path)?;
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        chain.ok_or_else(|| format!("{path} holds no certificate in PEM form"))
    })
}

/// A chain may be several files joined together, each with its byte order mark.
fn read_pem(path: &str) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    Ok(text.replace('\u{feff}', ""))
}
