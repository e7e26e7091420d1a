//! Brings PostgreSQL's regular expressions and replacements to the dialect that DataFusion's functions read.

use std::sync::Arc;

use amphora_core::{Error, Result};
use arrow::array::{Array, ArrayRef, BooleanArray, StringViewArray};
use arrow::compute::{regexp_is_match, regexp_is_match_scalar};
use datafusion::common::ScalarValue;
use datafusion::functions::regex::regexp_match;
use datafusion::functions::unicode::substr;
use datafusion::functions_nested::extract::array_element_udf;
use datafusion::logical_expr::Operator;

use super::text::Output;
use crate::resolve::{binary, call};
use crate::scalar::{Call, Function};
use crate::to_error;
use crate::types::{BOOLEAN, Family, Operand, TEXT};

pub static ALL: &[&Function] = &[&REGEXP_LIKE, &REGEXP_SUBSTR, &REPLACEMENT, &SUBSTRING];

/// DataFusion's optimizer turns its own into LIKE, and misreads a backslash on the way.
pub static REGEXP_LIKE: Function =
    Function::new("regexp_like", &[(&[TEXT, TEXT], BOOLEAN), (&[TEXT, TEXT, TEXT], BOOLEAN)], matches);
static REGEXP_SUBSTR: Function = Function::shorthand("regexp_substr", |function, args| {
    let [text, pattern] = <[_; 2]>::try_from(args).map_err(|args| function.undefined(&args))?;
    let opened = binary(Operand::text("("), Operator::StringConcat, pattern)?;
    SUBSTRING.bind(vec![text, binary(opened, Operator::StringConcat, Operand::text(")"))?])
});
pub static REPLACEMENT: Function = Function::new("regexp_replacement", &[(&[TEXT], TEXT)], replacements);

/// With a pattern, it gives the first bracketed part of the match, or else the whole.
static SUBSTRING: Function = Function::shorthand("sql_substring", |_, args| match &args[..] {
    [_, pattern] if pattern.ty.family() == Family::Text || pattern.string_literal().is_some() => {
        call(&array_element_udf(), vec![call(&regexp_match(), args)?, Operand::constant(ScalarValue::Int64(Some(1)))])
    }
    _ => call(&substr(), args),
});

/// Lets a dot match a line break.
pub fn regex(pattern: Operand) -> Result<Operand> {
    const FLAG: &str = "(?s)";
    match pattern.string_literal() {
        Some(text) => Ok(Operand::text(format!("{FLAG}{text}"))),
        None => binary(Operand::text(FLAG), Operator::StringConcat, pattern),
    }
}

fn matches(call: &Call) -> Result<ArrayRef> {
    let options = |flags: &str| {
        flags.chars().try_fold("s", |_, flag| match flag {
            'i' => Ok("si"),
            'c' => Ok("s"),
            _ => Err(Error::unsupported(format_args!("the regular expression flag \"{flag}\""))),
        })
    };
    let texts = call.strings(0)?;
    let found = if call.args[1..].iter().all(|arg| arg.len() == 1 && arg.is_valid(0)) {
        let flags = if call.args.len() > 2 { call.string_literal(2)? } else { String::new() };
        regexp_is_match_scalar(&texts, &call.string_literal(1)?, Some(options(&flags)?))
    } else {
        let flags = (call.args.len() > 2).then(|| call.strings(2)).transpose()?;
        let of_row = |row| {
            options(flags.as_ref().filter(|flags| flags.is_valid(row)).map_or("", |flags| flags.value(row))).map(Some)
        };
        regexp_is_match(
            &texts,
            &call.strings(1)?,
            Some(&(0..call.rows).map(of_row).collect::<Result<StringViewArray>>()?),
        )
    };
    let found = found.map_err(|error| to_error(error.into()))?;
    Ok(Arc::new(BooleanArray::new(found.values().clone(), call.nulls())))
}

/// `\1` and `\&` stand for parts of the match, and `$` for itself.
fn replacements(call: &Call) -> Result<ArrayRef> {
    let texts = call.strings(0)?;
    Output::each_row(call, |row, output| {
        let mut characters = texts.value(row).chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\'));
            match (character, escaped) {
                ('$', _) => output.push("$$")?,
                (_, Some('&')) => output.push("${0}")?,
                (_, Some(group @ '1'..='9')) => output.push(&format!("${{{group}}}"))?,
                // A group that does not exist is empty. It keeps DataFusion from reading a digit after the backslash.
                ('\\', _) => output.push("\\${none}")?,
                _ => output.push(character.encode_utf8(&mut [0; 4]))?,
            }
        }
        Ok(())
    })
}
