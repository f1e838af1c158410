//! Turns TLS failures into advice.

use crate::config::database_url::{Tls, TlsMode};
use crate::db::{DbError, Fault};

/// One engine's spelling of the options that advice names.
pub struct Spelling {
    pub authority: &'static str,
    pub verify_authority: &'static str,
    pub required: &'static str,
}

/// The drivers report a missing file as they do a network failure, and don't say which file.
pub async fn check_files(tls: &Tls, spelling: &Spelling) -> Result<(), DbError> {
    if tls.mode < TlsMode::Required {
        return Ok(());
    }
    let authority = tls.authority.as_ref().filter(|_| tls.mode >= TlsMode::VerifyAuthority);
    let files = [
        (spelling.authority, authority),
        ("sslcert", tls.certificate.as_ref()),
        ("sslkey", tls.key.as_ref()),
    ];
    for (option, path) in files {
        let Some(path) = path else { continue };
        tokio::fs::File::open(path.expose()).await.map_err(|error| {
            DbError::new(Fault::Login, format!("can't read the file that {option} names: {error}"))
        })?;
    }
    Ok(())
}

/// Whether a trusted authority signed the certificate, but for another host.
pub fn is_wrong_name(error: &DbError) -> bool {
    error.to_string().contains("certificate not valid for name")
}

/// Adds what to do, if the error is about TLS. Each driver wraps rustls's errors in its own way,
/// so their text is what the two have in common.
pub fn explain(error: DbError, spelling: &Spelling) -> DbError {
    let Spelling { authority, verify_authority, required } = spelling;
    let text = error.to_string();
    let advice = if text.contains("server does not support TLS") {
        "the URL asks for TLS, so turn it on at the server".into()
    } else if !text.contains("invalid peer certificate") {
        return error;
    } else if is_wrong_name(&error) {
        format!(
            "connect by a name that the certificate lists, or write {verify_authority} to check \
             only who signed it"
        )
    } else if text.contains("UnknownIssuer") || text.contains("BadSignature") {
        format!(
            "get the PEM file of the authority that signed the server's certificate, and add \
             {authority}=FILE to the URL"
        )
    } else if text.contains("verification time") {
        "renew the server's certificate, or correct this machine's clock".into()
    } else {
        format!(
            "give the server an X.509 v3 certificate that a separate authority signed, or write \
             {required} with no {authority} to encrypt without checking it"
        )
    };
    DbError::new(Fault::Login, format!("{text}; {advice}"))
}
