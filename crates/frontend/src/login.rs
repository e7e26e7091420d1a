//! Who may connect: one user, to one database.

use amphora_core::{Code, Error, Result};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, gen_salted_password};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

pub const USER: &str = "dbc";
pub const DATABASE: &str = "amphora";

/// The server's password, in the forms that the two protocols check.
pub struct Password {
    digest: Digest,
    pub scram: pgwire::api::auth::Password,
}

impl Password {
    pub fn new(password: &str) -> Self {
        let salt = rand::random::<[u8; 16]>().to_vec();
        let salted = gen_salted_password(password, &salt, SCRAM_ITERATIONS);
        Self {
            digest: digest(&SHA256, password.as_bytes()),
            scram: pgwire::api::auth::Password::new(Some(salt), salted),
        }
    }

    /// Compares digests in constant time, so that timing tells nothing, not even the length.
    pub fn check(&self, attempt: &str) -> Result<()> {
        let matches = digest(&SHA256, attempt.as_bytes()).as_ref().ct_eq(self.digest.as_ref());
        if matches.into() { Ok(()) } else { Err(wrong_password()) }
    }
}

pub fn wrong_password() -> Error {
    Error::new(Code::Authentication, format!("password authentication failed for user \"{USER}\""))
}

pub fn check_user(user: &str) -> Result<()> {
    if user == USER {
        return Ok(());
    }
    let error = Error::new(Code::UndefinedUser, format!("user \"{user}\" does not exist"));
    Err(error.with_hint(format!("Connect as user \"{USER}\".")))
}

pub fn check_database(database: &str) -> Result<()> {
    if database == DATABASE {
        return Ok(());
    }
    let error = Error::new(Code::UndefinedDatabase, format!("database \"{database}\" does not exist"));
    Err(error.with_hint(format!("Connect to database \"{DATABASE}\". What CREATE DATABASE makes is a schema in it.")))
}
