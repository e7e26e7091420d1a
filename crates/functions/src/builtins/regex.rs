//! Brings PostgreSQL's regular expressions and replacements to the dialect that DataFusion's functions read.

use amphora_core::Result;
use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::functions::regex::regexp_match;
use datafusion::functions::unicode::substr;
use datafusion::functions_nested::extract::array_element_udf;
use datafusion::logical_expr::Operator;

use super::text::Output;
use crate::resolve::{binary, call};
use crate::scalar::{Call, Function};
use crate::types::{Family, Operand, TEXT};

pub static ALL: &[&Function] = &[&REPLACEMENT, &SUBSTRING];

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
