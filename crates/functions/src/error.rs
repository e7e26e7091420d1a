//! Our errors on their way through DataFusion, and DataFusion's in PostgreSQL's words.

use amphora_core::{Code, Error};
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};

use crate::types::Type;

/// DataFusion tells many mistakes apart only by their wording. The first phrase found decides the
/// code and, if one is given here, the message.
const PHRASES: &[(&str, Code, Option<&str>)] = &[
    ("more than one row", Code::SubqueryRows, Some("more than one row returned by a subquery used as an expression")),
    ("should only return one column", Code::Syntax, Some("subquery must return only one column")),
    ("Too many columns", Code::Syntax, Some("subquery has too many columns")),
    ("not allowed in the WHERE clause", Code::Grouping, Some("aggregate functions are not allowed in WHERE")),
    ("physical plan for AggregateFunction", Code::Grouping, Some("aggregate functions are not allowed here")),
    ("logical expression AggregateFunction", Code::Grouping, Some("aggregate functions are not allowed here")),
    ("logical expression WindowFunction", Code::Windowing, Some("window functions are not allowed here")),
    ("Aggregate function calls cannot", Code::Grouping, None),
    ("GROUP BY", Code::Grouping, None),
    ("For SELECT DISTINCT", Code::InvalidColumnReference, Some(DISTINCT_ORDER)),
    ("Cannot find column with position", Code::InvalidColumnReference, None),
    ("Order by column out of bounds", Code::InvalidColumnReference, Some("ORDER BY position is not in select list")),
    ("Order by index starts", Code::InvalidColumnReference, Some("ORDER BY position is not in select list")),
    ("names given as column alias", Code::InvalidColumnReference, None),
    ("Invalid qualifier", Code::UndefinedTable, None),
    ("specified more than once", Code::DuplicateAlias, None),
    ("require unique expression names", Code::DuplicateColumn, Some("a column name is specified more than once")),
    ("number of columns", Code::Syntax, None),
    ("Inconsistent data length", Code::Syntax, Some("VALUES lists must all be the same length")),
    ("Inconsistent data type", Code::TypeMismatch, Some("VALUES types cannot be matched")),
    ("SELECT * with no tables", Code::Syntax, None),
    ("There is no window function", Code::UndefinedFunction, None),
    ("window", Code::Windowing, None),
    ("Window", Code::Windowing, None),
    ("RANGE requires", Code::Windowing, None),
    ("GROUPS requires", Code::Windowing, None),
    ("laceholder", Code::UndefinedParameter, None),
    ("must be >= 0", Code::InvalidArgument, None),
    ("must be >=0", Code::InvalidArgument, None),
    ("negative count", Code::InvalidArgument, Some("negative substring length not allowed")),
    ("non-boolean predicate", Code::TypeMismatch, Some("a condition must be of type boolean")),
    ("boolean", Code::TypeMismatch, None),
    ("coerce", Code::TypeMismatch, None),
    ("common argument type", Code::TypeMismatch, None),
    ("compatible type", Code::TypeMismatch, None),
    ("to be an integer", Code::TypeMismatch, None),
    ("Unary operator", Code::UndefinedFunction, None),
    ("Cannot automatically convert", Code::CannotCast, None),
    ("Unsupported", Code::Unsupported, None),
    ("not support", Code::Unsupported, None),
    ("orrelated", Code::Unsupported, None),
    ("outer reference", Code::Unsupported, None),
    ("ivide by zero", Code::DivisionByZero, Some("division by zero")),
    ("verflow", Code::Overflow, None),
];

const DISTINCT_ORDER: &str = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";

/// DataFusion quotes whole syntax trees in some messages.
const MAX_MESSAGE_CHARS: usize = 300;

/// Wraps an error so that [`to_error`] recovers it whole.
pub fn from_error(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn to_error(error: DataFusionError) -> Error {
    from_engine(&error)
}

fn from_engine(error: &DataFusionError) -> Error {
    use DataFusionError::*;
    match error {
        Context(_, cause) | Diagnostic(_, cause) => from_engine(cause),
        Shared(cause) => from_engine(cause),
        Collection(causes) if let Some(first) = causes.first() => from_engine(first),
        External(cause) => from_cause(cause.as_ref()),
        ArrowError(cause, _) => from_arrow(cause),
        IoError(cause) => from_io(cause),
        SchemaError(cause, _) => from_schema(cause),
        SQL(cause, _) => {
            let text = cause.to_string();
            by_wording(text.strip_prefix("sql parser error: ").unwrap_or(&text), Code::Syntax)
        }
        Plan(text) => by_wording(text, Code::InvalidQuery),
        Execution(text) => by_wording(text, Code::InvalidArgument),
        NotImplemented(text) if text.contains("logical expression") => by_wording(text, Code::Unsupported),
        NotImplemented(text) => Error::new(Code::Unsupported, one_line(text)),
        ResourcesExhausted(text) if text.contains("disk") => {
            Error::new(Code::DiskFull, "no more spool space").with_detail(one_line(text))
        }
        ResourcesExhausted(text) => Error::new(Code::OutOfMemory, "out of memory").with_detail(one_line(text)),
        Configuration(text) => Error::new(Code::Configuration, one_line(text)),
        Internal(text) => Error::internal(one_line(text)),
        other => Error::internal(one_line(&other.message())),
    }
}

fn from_cause(cause: &(dyn std::error::Error + 'static)) -> Error {
    if let Some(ours) = cause.downcast_ref::<Error>() {
        ours.clone()
    } else if let Some(engine) = cause.downcast_ref() {
        from_engine(engine)
    } else if let Some(arrow) = cause.downcast_ref() {
        from_arrow(arrow)
    } else if let Some(io) = cause.downcast_ref() {
        from_io(io)
    } else {
        cause.source().map_or_else(|| Error::new(Code::InvalidArgument, one_line(&cause.to_string())), from_cause)
    }
}

fn from_io(cause: &std::io::Error) -> Error {
    let ours = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
    ours.cloned().unwrap_or_else(|| Error::io("use a spool file", cause))
}

fn from_arrow(error: &ArrowError) -> Error {
    use ArrowError::*;
    match error {
        ExternalError(cause) => from_cause(cause.as_ref()),
        IoError(_, cause) => from_io(cause),
        DivideByZero => division_by_zero(),
        ArithmeticOverflow(text) => Error::new(Code::Overflow, "numeric overflow").with_detail(one_line(text)),
        CastError(text) | ParseError(text) => Error::new(Code::InvalidText, one_line(text)),
        ComputeError(text) => by_wording(text, Code::InvalidArgument),
        NotYetImplemented(text) => Error::new(Code::Unsupported, one_line(text)),
        MemoryError(text) => Error::new(Code::OutOfMemory, "out of memory").with_detail(one_line(text)),
        OffsetOverflowError(_) => Error::new(Code::LimitExceeded, "values are too long"),
        other => Error::internal(one_line(&other.to_string())),
    }
}

fn from_schema(error: &SchemaError) -> Error {
    match error {
        SchemaError::FieldNotFound { field, .. } => {
            let name = if field.relation.is_some() { field.flat_name() } else { format!("\"{}\"", field.name) };
            Error::new(Code::UndefinedColumn, format!("column {name} does not exist"))
        }
        SchemaError::AmbiguousReference { field } => {
            Error::new(Code::AmbiguousColumn, format!("column reference \"{}\" is ambiguous", field.name))
        }
        SchemaError::DuplicateQualifiedField { qualifier, .. } => {
            Error::new(Code::DuplicateAlias, format!("table name \"{}\" specified more than once", qualifier.table()))
        }
        SchemaError::DuplicateUnqualifiedField { name } => {
            Error::new(Code::DuplicateColumn, format!("column \"{name}\" specified more than once"))
        }
    }
}

fn by_wording(text: &str, otherwise: Code) -> Error {
    let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
    if let Some(name) = between("Invalid function '", '\'').or_else(|| between("table function '", '\'')) {
        return Error::new(Code::UndefinedFunction, format!("function {name} does not exist"));
    }
    if let Some(name) = between("No function matches the given name and argument types '", '(') {
        let message = format!("function {name} does not exist for arguments of these types");
        return Error::new(Code::UndefinedFunction, message).with_hint(CAST_HINT);
    }
    if let Some(name) = between("table '", '\'').filter(|_| text.ends_with("not found")) {
        return Error::new(Code::UndefinedTable, format!("relation \"{name}\" does not exist"));
    }
    if let Some(name) = between("While expanding wildcard, column \"", '"') {
        let rule = "must appear in the GROUP BY clause or be used in an aggregate function";
        return Error::new(Code::Grouping, format!("column \"{name}\" {rule}"));
    }
    match PHRASES.iter().find(|(phrase, ..)| text.contains(phrase)) {
        Some((_, code, message)) => Error::new(*code, message.map_or_else(|| one_line(text), str::to_owned)),
        None => Error::new(otherwise, one_line(text)),
    }
}

/// The first line, without a closing stop, starting in lower case unless it starts with a keyword.
fn one_line(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default().trim().trim_end_matches(['.', '!', ':']);
    let mut line: String = line.chars().take(MAX_MESSAGE_CHARS).collect();
    if line.chars().nth(1).is_some_and(|second| !second.is_uppercase())
        && let Some(first) = line.get_mut(..1)
    {
        first.make_ascii_lowercase();
    }
    line
}

const CAST_HINT: &str = "You might need to add explicit type casts.";

pub fn undefined_function(name: &str, types: &[Type]) -> Error {
    let types: Vec<_> = types.iter().map(|ty| ty.postgres_name()).collect();
    let message = format!("function {name}({}) does not exist", types.join(", "));
    Error::new(Code::UndefinedFunction, message).with_hint(CAST_HINT)
}

pub fn undefined_operator(left: Type, symbol: impl std::fmt::Display, right: Type) -> Error {
    let message = format!("operator does not exist: {} {symbol} {}", left.postgres_name(), right.postgres_name());
    Error::new(Code::UndefinedFunction, message).with_hint(CAST_HINT)
}

#[cold]
pub fn division_by_zero() -> Error {
    Error::new(Code::DivisionByZero, "division by zero")
}

#[cold]
pub fn overflow(ty: Type) -> Error {
    match ty.digits() {
        Some(digits) if ty.is_decimal() => Error::new(Code::Overflow, "numeric overflow").with_detail(format!(
            "The result is a {ty}, so it must be less than 10^{} in absolute value.",
            digits.whole
        )),
        Some(_) => Error::new(Code::Overflow, format!("{} out of range", ty.postgres_name())),
        None if ty == Type::Interval => Error::new(Code::TimestampOutOfRange, "interval out of range"),
        None => Error::new(Code::Overflow, "value out of range: overflow"),
    }
}
