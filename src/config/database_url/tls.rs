//! What a URL asks of TLS, in any tool's words. Where options differ, the strictest holds.

use super::words::{Environment, OptionName, folded};
use crate::config::values::{Engine, Secret};

/// From the least safe to the safest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    Disabled,
    /// Encrypts if the server can, and takes any certificate.
    #[default]
    Preferred,
    /// Encrypts, and takes any certificate.
    Required,
    /// Also checks who signed the certificate.
    VerifyAuthority,
    /// Also checks that the certificate is the host's.
    VerifyIdentity,
}

/// Files' paths are secrets because people paste a key itself where its path belongs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    pub mode: TlsMode,
    /// A PEM file of authorities to trust, besides the system's.
    pub authority: Option<Secret>,
    /// Whether `sslrootcert=system` was asked for, which overrides any file in the environment.
    pub system_only: bool,
    pub certificate: Option<Secret>,
    pub key: Option<Secret>,
    /// The name to ask the server for and to check, if not the host's.
    pub server_name: Option<String>,
}

#[derive(Default)]
pub(super) struct TlsOptions {
    tls: Tls,
    /// What `sslmode` says.
    stated: Option<TlsMode>,
    /// What a switch such as `ssl=true` means where there is no `sslmode`.
    implied: Option<TlsMode>,
    /// The least that the other options demand.
    least: Option<TlsMode>,
    /// Whether an option says in so many words that any certificate will do.
    takes_any_certificate: bool,
    inherited: InheritedFiles,
}

/// The files that the driver finds in the environment.
#[derive(Default)]
struct InheritedFiles {
    authority: Option<String>,
    certificate: bool,
    key: bool,
}

impl TlsOptions {
    pub fn inherit(&mut self, environment: Environment<'_>) {
        self.inherited = InheritedFiles {
            authority: environment("PGSSLROOTCERT"),
            certificate: environment("PGSSLCERT").is_some(),
            key: environment("PGSSLKEY").is_some(),
        };
    }

    /// Takes in one option, if it is about TLS. `name` has been through [`folded`].
    pub fn read(&mut self, engine: Engine, name: &str, value: &str) -> Result<OptionName, String> {
        let file = (!value.is_empty()).then(|| Secret::new(value));
        match name {
            "sslmode" => self.stated = Some(mode(value).ok_or_else(|| mode_advice(engine))?),
            "sslrootcert" | "sslca" => self.tls.authority = file,
            "sslcert" => self.tls.certificate = file,
            "sslkey" => self.tls.key = file,
            "tlssniservername" if engine == Engine::MySql => {
                self.tls.server_name = Some(value.into())
            }
            "ssl" | "tls" => self.read_switch(value)?,
            "sslaccept" => self.read_accept(engine, value)?,
            "usessl" if !flag(value)? => self.implied = Some(TlsMode::Disabled),
            "usessl" | "requiressl" => self.demand_if(value, TlsMode::Required)?,
            "sslverifycert" | "verifyservercertificate" => {
                self.demand_if(value, TlsMode::VerifyAuthority)?
            }
            "sslverifyidentity" | "sslcheckhostname" => {
                self.demand_if(value, TlsMode::VerifyIdentity)?
            }
            _ => return Ok(OptionName::Unknown),
        }
        Ok(OptionName::Known)
    }

    /// `ssl` is a flag to JDBC and Go, a mode to asyncpg, and JSON to Node's drivers.
    fn read_switch(&mut self, value: &str) -> Result<(), String> {
        match folded(value).replace(' ', "").as_str() {
            "true" | "1" => {
                self.implied = Some(TlsMode::VerifyIdentity);
                self.demand(TlsMode::Required);
            }
            "false" | "0" => self.implied = Some(TlsMode::Disabled),
            r#"{"rejectunauthorized":true}"# | "{}" => self.demand(TlsMode::VerifyIdentity),
            r#"{"rejectunauthorized":false}"# | "skipverify" | "noverify" => {
                self.takes_any_certificate = true;
                self.demand(TlsMode::Required);
            }
            _ => {
                let advice = "has an unknown value; write sslmode=verify-full in its place, \
                    with sslrootcert=FILE for a private authority";
                let mode = mode(value).ok_or(advice)?;
                self.implied = Some(mode);
                if mode >= TlsMode::Required {
                    self.demand(mode);
                }
            }
        }
        Ok(())
    }

    /// Prisma's `sslaccept`, which on MySQL also turns TLS on.
    fn read_accept(&mut self, engine: Engine, value: &str) -> Result<(), String> {
        match folded(value).as_str() {
            "strict" => self.demand(TlsMode::VerifyIdentity),
            "acceptinvalidcerts" => self.takes_any_certificate = true,
            _ => return Err("must be strict or accept_invalid_certs".into()),
        }
        if engine == Engine::MySql {
            self.demand(TlsMode::Required);
        }
        Ok(())
    }

    fn demand(&mut self, mode: TlsMode) {
        self.least = self.least.max(Some(mode));
    }

    fn demand_if(&mut self, value: &str, mode: TlsMode) -> Result<(), String> {
        if flag(value)? {
            self.demand(mode);
        }
        Ok(())
    }

    /// Combines the options that were read, and refuses those that contradict each other.
    pub fn settle(mut self) -> Result<Tls, String> {
        let asked = self.stated.or(self.implied);
        if asked == Some(TlsMode::Disabled) {
            if self.least.is_some() {
                return Err("one option turns TLS off and another asks for it; keep one".into());
            }
            return Ok(Tls { mode: TlsMode::Disabled, ..Tls::default() });
        }
        self.settle_files()?;
        let mut mode = asked.unwrap_or_default().max(self.least.unwrap_or_default());
        if self.tls.system_only {
            // Anyone can get a certificate from a public authority, so only its name proves anything.
            mode = TlsMode::VerifyIdentity;
        }
        let inherits_authority = self.inherited.authority.is_some() && mode == TlsMode::Required;
        let names_authority = self.tls.authority.is_some() || inherits_authority;
        if names_authority && !self.takes_any_certificate {
            if asked.is_some() && mode == TlsMode::Preferred {
                return Err("option sslmode allows plain text, so the authority's file would \
                    prove nothing; write sslmode=verify-full, or remove the file"
                    .into());
            }
            mode = mode.max(TlsMode::VerifyAuthority);
        }
        Ok(Tls { mode, ..self.tls })
    }

    fn settle_files(&mut self) -> Result<(), String> {
        let tls = &mut self.tls;
        let has_key = tls.key.is_some() || self.inherited.key;
        // To Prisma, `sslcert` is the server's authority. A client's certificate comes with a key.
        if tls.authority.is_none() && !has_key {
            tls.authority = tls.certificate.take();
        }
        if tls.certificate.is_some() && !has_key {
            return Err("option sslcert needs sslkey, the file of its private key".into());
        }
        if tls.key.is_some() && tls.certificate.is_none() && !self.inherited.certificate {
            return Err("option sslkey needs sslcert, the file of its certificate".into());
        }
        let authority = tls.authority.as_ref().map(Secret::expose);
        if authority.or(self.inherited.authority.as_deref()) == Some("system") {
            tls.authority = None;
            tls.system_only = true;
        }
        Ok(())
    }
}

fn mode(value: &str) -> Option<TlsMode> {
    match folded(value).as_str() {
        // `allow` tries plain text first, and the driver makes no second try.
        "disable" | "disabled" | "allow" => Some(TlsMode::Disabled),
        "prefer" | "preferred" => Some(TlsMode::Preferred),
        "require" | "required" | "noverify" | "trust" => Some(TlsMode::Required),
        "verifyca" => Some(TlsMode::VerifyAuthority),
        "verifyfull" | "verifyidentity" => Some(TlsMode::VerifyIdentity),
        _ => None,
    }
}

fn mode_advice(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => "must be disable, prefer, require, verify-ca or verify-full",
        _ => "must be disabled, preferred, required, verify_ca or verify_identity",
    }
}

fn flag(value: &str) -> Result<bool, String> {
    match folded(value).as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}
