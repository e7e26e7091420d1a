//! SQL text to statements, and definitions back to text.
