//! Finds the ends of statements without parsing them, for a shell that reads line by line.

use crate::lexer::{Kind, Lexer};

/// The length in bytes of the first complete statement, its semicolon included.
///
/// As in psql, a semicolon ends nothing inside quotes, comments or parentheses.
pub fn statement_end(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for lexeme in Lexer::new(text).filter(|lexeme| lexeme.kind == Kind::Mark) {
        match &text[lexeme.bytes.clone()] {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            ";" if depth == 0 => return Some(lexeme.bytes.end),
            _ => {}
        }
    }
    None
}

/// Whether the text holds only white space and complete comments.
pub fn is_blank(text: &str) -> bool {
    Lexer::new(text).next().is_none()
}
