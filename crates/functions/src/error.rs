//! Our errors on their way through DataFusion, and DataFusion's in PostgreSQL's words.

use amphora_core::{Code, Error};
use arrow::error::ArrowError;
use datafusion::common::DataFusionError;

use crate::types::Type;

/// DataFusion tells many mistakes apart only by their wording. The first phrase found decides the
/// code and, if one is given here, the message.
const PHRASES: &[(&str, Code, Option<&str>)] = &[
    ("more than one row", Code::SubqueryRows, Some("more than one row returned by a subquery used as an expression")),
    ("negative count", Code::NegativeLength, Some("negative substring length not allowed")),
    ("egular expression", Code::InvalidRegex, Some("invalid regular expression")),
    ("regex parse error", Code::InvalidRegex, Some("invalid regular expression")),
    ("ORDER BY expressions must appear", Code::InvalidColumnReference, None),
    ("LIMIT must be", Code::InvalidLimit, Some("LIMIT must not be negative")),
    ("OFFSET must be", Code::InvalidOffset, Some("OFFSET must not be negative")),
    ("Unsupported", Code::Unsupported, None),
    ("not support", Code::Unsupported, None),
    ("ivide by zero", Code::DivisionByZero, Some("division by zero")),
    ("verflow", Code::Overflow, None),
];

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
        Plan(text) => by_wording(text, Code::InvalidQuery),
        Execution(text) => by_wording(text, Code::InvalidArgument),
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

fn by_wording(text: &str, otherwise: Code) -> Error {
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
