//! A session, with what it takes to open another.

use std::io::{self, IsTerminal};

use amphora_client::{Error, Options, Session};
use amphora_core::Code;
use anyhow::{Context, Result, anyhow};
use arrow::datatypes::SchemaRef;
use console::Term;

pub struct Connection {
    pub(crate) session: Session,
    pub(crate) options: Options,
}

impl Connection {
    /// Connects, and asks for the password if the server wants one, none was given and there is someone to ask.
    pub async fn open(server: &str, password: Option<String>, application: &str) -> Result<Self> {
        let mut options = Options { password, application: application.to_owned(), ..Options::new(server) };
        let session = match Session::connect(&options).await {
            Err(error) if options.password.is_none() && error.sqlstate() == Some(Code::Authentication.sqlstate()) => {
                if !io::stderr().is_terminal() {
                    return Err(with_hint(error, "Set AMPHORA_PASSWORD to the server's password."));
                }
                options.password = Some(ask_for_password(&options.user).context("could not read the password")?);
                Session::connect(&options).await?
            }
            Err(Error::Connection(reason)) => {
                return Err(anyhow!("{reason}\nIs Amphora running, and is that its gRPC address?"));
            }
            other => other?,
        };
        Ok(Self { session, options })
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// The columns of a table or view, whose name is given as SQL. No AMP is asked.
    pub(crate) async fn columns(&mut self, table: &str) -> Result<SchemaRef> {
        let output = self.session.execute(&format!("SELECT * FROM {table} WHERE false"), &[]).await?;
        output.columns.context("the server did not describe the table")
    }
}

fn ask_for_password(user: &str) -> io::Result<String> {
    let terminal = Term::stderr();
    terminal.write_str(&format!("Password for user {user}: "))?;
    terminal.read_secure_line()
}

fn with_hint(mut error: Error, hint: &str) -> anyhow::Error {
    if let Error::Server(error) = &mut error {
        error.hint = Some(hint.to_owned());
    }
    error.into()
}

/// A table's name as the user wrote it, made safe to put into a statement. Anything but a name is refused.
pub(crate) fn table_sql(written: &str) -> Result<String> {
    let table = amphora_sql::parse_table_name(written).with_context(|| format!("invalid table name {written:?}"))?;
    let parts = table.database.iter().chain([&table.name]).map(|part| amphora_sql::quote_identifier(&part.key));
    Ok(parts.collect::<Vec<_>>().join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_name_cannot_carry_a_statement() {
        assert_eq!(table_sql("Sales.Invoices").unwrap(), "sales.invoices");
        assert_eq!(table_sql(r#""a ""b""; c""#).unwrap(), r#""a ""b""; c""#);
        for bad in ["", "t; DROP TABLE t", "t (a)", "t FROM STDIN --", "\"open"] {
            assert!(table_sql(bad).is_err(), "{bad}");
        }
    }
}
