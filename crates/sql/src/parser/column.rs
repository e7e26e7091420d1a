//! Column definitions and constraints.

use amphora_core::{Check, Code, Error, Identity, Name, Result, SqlType};
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::{ColumnSpec, Key, sql_type};

#[derive(Default)]
pub(super) struct Constraints {
    pub keys: Vec<Key>,
    pub checks: Vec<Check>,
}

const SERIAL_TYPES: &[(&str, SqlType)] = &[
    ("SMALLSERIAL", SqlType::SmallInt),
    ("SERIAL2", SqlType::SmallInt),
    ("SERIAL", SqlType::Integer),
    ("SERIAL4", SqlType::Integer),
    ("BIGSERIAL", SqlType::BigInt),
    ("SERIAL8", SqlType::BigInt),
];

/// Teradata's LONG VARCHAR.
const LONG_VARCHAR: SqlType = SqlType::Varchar(64_000);

/// The options of an identity column as they were written.
#[derive(Default)]
struct IdentityOptions {
    always: bool,
    start: Option<i64>,
    increment: Option<i64>,
    min: Option<i64>,
    max: Option<i64>,
    cycle: bool,
}

impl Parser<'_> {
    /// Adds the constraints written on the column to `constraints`.
    pub(super) fn column(&mut self, constraints: &mut Constraints) -> Result<ColumnSpec> {
        let start = self.index();
        let name = self.name()?;
        let serial = self.choose(SERIAL_TYPES);
        let sql_type = serial.map_or_else(|| self.column_type(), Ok)?;
        let mut identity = serial.map(|_| IdentityOptions::default());
        let (mut nullable, mut default) = (None, None);
        loop {
            let at = self.index();
            let constraint = self.eat("CONSTRAINT").then(|| self.name()).transpose()?;
            let conflict = if let Some(value) = self.choose(&[("NOT NULL", false), ("NULL", true)]) {
                (nullable.replace(value) == Some(!value)).then_some("conflicting NULL/NOT NULL declarations")
            } else if self.eat("DEFAULT") {
                default.replace(self.stored_expr("a default")?).map(|_| "multiple default values specified")
            } else if self.eat("GENERATED") {
                identity.replace(self.identity_options()?).map(|_| "multiple identity specifications")
            } else if self.constraint(constraint, Some(&name), constraints)? {
                None
            } else if self.index() > at {
                return Err(self.unexpected("a constraint"));
            } else {
                break;
            };
            let conflict = conflict.or(match (&identity, &default, nullable) {
                (Some(_), Some(_), _) => Some("both default and identity specified"),
                (Some(_), _, Some(true)) => Some("conflicting NULL/NOT NULL declarations"),
                _ => None,
            });
            if let Some(conflict) = conflict {
                return Err(self.error(at, Code::Syntax, format!("{conflict} for column \"{name}\"")));
            }
        }
        let identity = identity.map(|options| options.resolve(sql_type)).transpose();
        let identity = identity.map_err(|error| self.place(start, error))?;
        Ok(ColumnSpec { name, sql_type, nullable: nullable.unwrap_or(identity.is_none()), default, identity })
    }

    fn column_type(&mut self) -> Result<SqlType> {
        if self.eat("LONG VARCHAR") {
            return Ok(LONG_VARCHAR);
        }
        let start = self.index();
        if !self.at_name() {
            return Err(self.syntax_error(start, "a type"));
        }
        if *self.peek_nth(1) == Token::Lt {
            return Err(self.refuse(&format!("type {}", self.peek())));
        }
        let data_type = self.delegate(|inner| inner.parse_data_type())?;
        sql_type(&data_type).map_err(|error| self.place(start, error))
    }

    /// Reads a constraint that stands on its own, if one comes next.
    pub(super) fn table_constraint(&mut self, constraints: &mut Constraints) -> Result<bool> {
        let name = self.eat("CONSTRAINT").then(|| self.name()).transpose()?;
        let is_needed = name.is_some() || self.at("FOREIGN");
        let found = self.constraint(name, None, constraints)?;
        if is_needed && !found {
            return Err(self.unexpected("CHECK, PRIMARY KEY or UNIQUE"));
        }
        Ok(found)
    }

    fn constraint(&mut self, name: Option<Name>, column: Option<&Name>, constraints: &mut Constraints) -> Result<bool> {
        if self.eat("CHECK") {
            let condition = self.parenthesized(|parser| parser.stored_expr("a check constraint"))?;
            constraints.checks.push(Check { name, condition });
        } else if let Some(primary) = self.choose(&[("PRIMARY KEY", true), ("UNIQUE", false)]) {
            let columns = column.map_or_else(|| self.key_columns(), |column| Ok(vec![column.clone()]))?;
            constraints.keys.push(Key { name, primary, columns });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Everything after GENERATED.
    fn identity_options(&mut self) -> Result<IdentityOptions> {
        let always = self.choose(&[("ALWAYS", true), ("BY DEFAULT", false)]);
        let always = always.ok_or_else(|| self.unexpected("ALWAYS or BY DEFAULT"))?;
        self.expect("AS")?;
        if *self.peek() == Token::LParen {
            return Err(self.refuse("a generated column"));
        }
        self.expect("IDENTITY")?;
        let mut options = IdentityOptions { always, ..IdentityOptions::default() };
        if !self.eat_token(&Token::LParen) {
            return Ok(options);
        }
        let mut cache = None; // It only tunes how values are reserved.
        while !self.eat_token(&Token::RParen) {
            let at = self.index();
            let option = if self.eat_any(&["START WITH", "START"]) {
                &mut options.start
            } else if self.eat_any(&["INCREMENT BY", "INCREMENT"]) {
                &mut options.increment
            } else if self.eat("MINVALUE") {
                &mut options.min
            } else if self.eat("MAXVALUE") {
                &mut options.max
            } else if self.eat("CACHE") {
                &mut cache
            } else if let Some(cycle) = self.choose(&[("CYCLE", true), ("NO CYCLE", false)]) {
                options.cycle = cycle;
                continue;
            } else if self.eat_any(&["NO MINVALUE", "NO MAXVALUE"]) {
                continue;
            } else {
                return Err(self.unexpected("an identity option"));
            };
            if option.replace(self.integer()?).is_some() {
                return Err(self.error(at, Code::Syntax, "conflicting or redundant options"));
            }
        }
        Ok(options)
    }
}

impl IdentityOptions {
    /// Applies PostgreSQL's defaults, but lets a default bound stretch to hold the start, as in Teradata.
    fn resolve(self, sql_type: SqlType) -> Result<Identity> {
        let invalid = |message: String| Err(Error::new(Code::InvalidArgument, message));
        let (lowest, highest) = match sql_type {
            SqlType::ByteInt => (i8::MIN.into(), i8::MAX.into()),
            SqlType::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            SqlType::Integer => (i32::MIN.into(), i32::MAX.into()),
            SqlType::BigInt => (i64::MIN, i64::MAX),
            SqlType::Decimal { precision, scale: 0 } => {
                let highest = 10_i64.checked_pow(precision.into()).map_or(i64::MAX, |power| power - 1);
                (-highest, highest)
            }
            _ => return invalid(format!("an identity column must hold whole numbers, not {sql_type}")),
        };
        let increment = self.increment.unwrap_or(1);
        let (min, max, start) = if increment > 0 {
            let start = self.start.or(self.min).unwrap_or(1);
            (self.min.unwrap_or(start.min(1)), self.max.unwrap_or(highest), start)
        } else {
            let start = self.start.or(self.max).unwrap_or(-1);
            (self.min.unwrap_or(lowest), self.max.unwrap_or(start.max(-1)), start)
        };
        if increment == 0 {
            invalid("INCREMENT must not be zero".to_owned())
        } else if min < lowest || max > highest {
            invalid(format!("MINVALUE ({min}) and MAXVALUE ({max}) must be within the range of type {sql_type}"))
        } else if min >= max {
            invalid(format!("MINVALUE ({min}) must be less than MAXVALUE ({max})"))
        } else if !(min..=max).contains(&start) {
            invalid(format!("START value ({start}) must be between MINVALUE ({min}) and MAXVALUE ({max})"))
        } else {
            Ok(Identity { always: self.always, start, increment, min, max, cycle: self.cycle })
        }
    }
}
