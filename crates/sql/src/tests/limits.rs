//! Tests run on threads with 2 MiB of stack, so one that finishes has not overflowed that much.

use std::ops::ControlFlow;

use amphora_core::Code;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::errors::REFUSALS;
use super::statements::SYNONYMS;
use super::{error, one};
use crate::ast::{Expr, Value, visit_expressions};
use crate::{InsertSource, Statement, parse, parse_expr, parse_query, statement_end};

/// A statement as a head, a part repeated, a middle, and a second part repeated as often.
type Shape = [&'static str; 4];

fn build([head, opening, middle, closing]: Shape, times: usize) -> String {
    format!("{head}{}{middle}{}", opening.repeat(times), closing.repeat(times))
}

const CHAINS: &[Shape] = &[
    ["SELECT 1", " + 1", "", ""],
    ["SELECT 1", "::INT", "", ""],
    ["SELECT 1", " IS NULL", "", ""],
    ["SELECT 1", " IN (1, 2)", "", ""],
    ["SELECT 1", " BETWEEN 1 AND 2", "", ""],
    ["SELECT 1", " + CASE WHEN a OR b THEN 1 END", "", ""],
    ["SELECT 1::INT", "[]", "", ""],
    ["SELECT 1", " UNION ALL SELECT 1 + 1, 2", "", ""],
    ["SELECT 1 FROM t", " JOIN t ON a = b", "", ""],
    ["SELECT 1 FROM t", ", t", "", ""],
    ["WITH a AS (SELECT 1)", ", a AS (SELECT 1)", " SELECT 1", ""],
    ["SELECT ", "- ", "1", ""],
    ["SELECT ", "NOT ", "a", ""],
    ["SELECT ", "(", "1", ")"],
    ["SELECT ", "f(", "1", ")"],
    ["SELECT ", "CASE WHEN a THEN ", "1", " END"],
];

const SUBQUERIES: &[Shape] = &[
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT * FROM ", "(SELECT * FROM ", "t", ") x"],
    ["SELECT 1 WHERE ", "a IN (SELECT 1 WHERE ", "b", ")"],
];

#[test]
fn deep_statements_parse_and_drop() {
    for shape in CHAINS {
        one(&build(*shape, 1000));
    }
    for shape in SUBQUERIES {
        one(&build(*shape, 100));
    }
}

#[test]
fn deeper_ones_are_refused() {
    let disguised: &[Shape] = &[
        ["SELECT 1", " + t.when", "", ""],
        ["SELECT 1", "::or", "", ""],
        ["SELECT 1", " + f() OVER and", "", ""],
        ["SELECT a", ".b", "", ""],
        ["SELECT 1 FROM t", " UNPIVOT (a FOR b IN (c))", "", ""],
    ];
    for shape in CHAINS.iter().chain(SUBQUERIES).chain(disguised) {
        assert_eq!(error(&build(*shape, 10_000)).code, Code::TooComplex, "{shape:?}");
    }
    assert_eq!(error(&build(CHAINS[0], 100_000)).code, Code::TooComplex);
    assert_eq!(error(&build(["SELECT 1", " + when", "", ""], 10_000)).code, Code::Syntax);
    assert_eq!(error(&build(["SELECT ", "INTERVAL ", "'1'", ""], 10_000)).code, Code::Syntax);
    assert_eq!(error(&build(["SELECT 1::", "ARRAY<", "INT", ""], 900)).code, Code::Unsupported);

    // Chains that are each short enough, stacked through brackets.
    let chain = " + 1".repeat(600);
    assert_eq!(error(&format!("SELECT (1{chain}){chain}")).code, Code::TooComplex);
}

#[test]
fn backtracking_is_bounded() {
    one(&build(["SELECT ", "coalesce(a, ", "1", ")"], 200));
    for shape in [
        ["SELECT ", "ceil(", "1 1", ")"],
        ["SELECT ", "position(", "a, b", ", b)"],
        ["SELECT * FROM ", "((SELECT * FROM ", "t", ") x CROSS JOIN u)"],
        ["SELECT 1 WHERE ", "a IN ((SELECT 1 WHERE ", "b", "), 1)"],
    ] {
        assert_eq!(error(&build(shape, 60)).code, Code::TooComplex, "{shape:?}");
    }
}

#[test]
fn long_chains_of_and_and_or_are_balanced_in_order() {
    let terms = 20_000;
    let sql = (0..terms).map(|n| format!("a = {n}")).collect::<Vec<_>>().join(" OR b AND ");
    let expr = parse_expr(&sql).unwrap();
    assert_eq!(expr.clone().to_string(), sql);
    let mut numbers = 0;
    let _ = visit_expressions(&expr, |expr| {
        numbers += usize::from(matches!(expr, Expr::Value(value) if matches!(value.value, Value::Number(..))));
        ControlFlow::<()>::Continue(())
    });
    assert_eq!(numbers, terms);
    one(&build(["SELECT a", " AND (b BETWEEN 1 AND 2)", " OR c", ""], 5000));
}

#[test]
fn wide_statements_are_not_deep() {
    let Statement::Insert(insert) = one(&build(["INSERT INTO t VALUES (0, '')", ", (-1, 'a')", "", ""], 99_999)) else {
        panic!()
    };
    assert!(matches!(insert.source, InsertSource::Values(rows) if rows.len() == 100_000));
    one(&build(["SELECT 1 FROM t WHERE a IN (0", ", 1", ")", ""], 50_000));
    one(&build(["SELECT CASE", " WHEN a = 1 THEN b + 1", " END", ""], 5000));
}

fn samples() -> Vec<String> {
    let statements = SYNONYMS.iter().flat_map(|(left, right)| [left, right]).chain(REFUSALS.iter().map(|(sql, _)| sql));
    statements.map(|sql| sql.replace('‸', "")).collect()
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Joins the start of one statement to the end of another, around some noise.
    #[test]
    fn no_text_panics(
        pieces in prop::collection::vec((any::<prop::sample::Index>(), any::<prop::sample::Index>()), 20),
        noise in "[ ();,.'\"$*/:@\\[\\]\\\\eEé0-9\n-]{0,3}",
    ) {
        let samples = samples();
        let cut = |(sample, at): &(prop::sample::Index, prop::sample::Index)| {
            let sample = sample.get(&samples);
            sample.split_at(sample.floor_char_boundary(at.index(sample.len() + 1)))
        };
        for pair in pieces.windows(2) {
            let (head, tail) = (cut(&pair[0]).0, cut(&pair[1]).1);
            for sql in [head.to_owned(), format!("{head}{noise}{tail}"), format!("{head} {tail}")] {
                prop_assert!(statement_end(&sql).is_none_or(|end| sql[..end].ends_with(';')));
                match parse(&sql) {
                    Err(error) => {
                        let positions = 1..=sql.chars().count() as u32 + 1;
                        prop_assert!(error.position.is_some_and(|at| positions.contains(&at)), "{sql}: {error:?}");
                    }
                    Ok(statements) => for parsed in statements {
                        prop_assert_eq!(&one(&parsed.text), &parsed.statement);
                        if let Statement::CreateView(view) = parsed.statement {
                            prop_assert_eq!(parse_query(&view.text).unwrap(), view.body);
                        }
                    },
                }
            }
        }
    }
}
