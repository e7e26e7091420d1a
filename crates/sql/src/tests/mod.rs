mod errors;
mod limits;
mod statements;

use amphora_core::Error;

use crate::{Statement, parse};

fn one(sql: &str) -> Statement {
    let [parsed] = parse(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}")).try_into().expect("one statement");
    parsed.statement
}

fn error(sql: &str) -> Error {
    parse(sql).expect_err(&sql.chars().take(200).collect::<String>())
}
