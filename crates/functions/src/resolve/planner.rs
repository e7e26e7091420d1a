//! Resolves expressions as `SqlToRel` builds them, so that each is planned on top of true types.

use amphora_core::{Code, MAX_DECIMAL_DIGITS, Result, SqlType};
use amphora_formats::{parse_numeric, parse_value};
use amphora_sql::ast::{BinaryOperator, TableFactor};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RelationPlanner, RelationPlannerContext,
    RelationPlanning,
};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use super::analyzer::{compare_with_subquery, settle};
use super::{binary, resolve};
use crate::arithmetic::NEGATE;
use crate::builtins::{self, EXTRACT, POWER, TIMEZONE};
use crate::cast::{CAST, TRY_CAST};
use crate::scalar::Function;
use crate::syntax::Mark;
use crate::types::{Family, Operand, TEXT, Type};
use crate::{from_error, to_error};

#[derive(Debug)]
pub struct Planner;

impl ExprPlanner for Planner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> EngineResult<PlannerResult<RawBinaryExpr>> {
        plan_operator(raw, schema).map_err(from_error)
    }

    fn plan_extract(&self, args: Vec<Expr>) -> EngineResult<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(EXTRACT.udf().call(args)))
    }
}

impl RelationPlanner for Planner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> EngineResult<RelationPlanning> {
        Ok(match relation {
            TableFactor::NestedJoin { table_with_joins: lone, alias: None } if lone.joins.is_empty() => {
                let plan = settle(context.plan(lone.relation)?)?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None)))
            }
            other => RelationPlanning::Original(Box::new(other)),
        })
    }
}

fn plan_operator(raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
    let RawBinaryExpr { op, left, right } = raw;
    let call = |function: &'static Function, args: Vec<Expr>| -> Result<_> {
        Ok(function.bind(Operand::all(args, schema)?)?.expr)
    };
    Ok(PlannerResult::Planned(match (Mark::of(&op), operator(&op)) {
        (Some(Mark::Resolve), _) => finished(left, schema)?,
        (Some(Mark::Number), _) => number(Operand::new(left, schema)?.string_literal().unwrap_or_default())?,
        (Some(Mark::Negate), _) => call(&NEGATE, vec![left])?,
        (Some(Mark::Cast), _) => call(&CAST, vec![left, right])?,
        (Some(Mark::TryCast), _) => call(&TRY_CAST, vec![left, right])?,
        (Some(Mark::AtTimeZone), _) => call(&TIMEZONE, vec![right, left])?,
        (Some(Mark::Cell), _) => cell(Operand::new(left, schema)?)?,
        (Some(Mark::Seed), _) => seed(Operand::new(left, schema)?)?,
        (None, _) if op == BinaryOperator::PGExp => call(&POWER, vec![left, right])?,
        (None, Some(logic @ (Operator::And | Operator::Or))) => resolve(binary_expr(left, logic, right), schema)?,
        (None, Some(operator)) => {
            let (left, right) = (Operand::new(left, schema)?, Operand::new(right, schema)?);
            if operator == Operator::StringConcat && (left.ty == Type::Nested || right.ty == Type::Nested) {
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left: left.expr, right: right.expr }));
            }
            binary(left, operator, right)?
        }
        (None, None) => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
    }))
}

fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::And => Operator::And,
        BinaryOperator::Or => Operator::Or,
        BinaryOperator::StringConcat => Operator::StringConcat,
        _ => return None,
    })
}

/// INTEGER if it fits, else BIGINT, else DECIMAL. Past 38 digits, only what is not written as a whole number is a FLOAT.
fn number(text: &str) -> Result<Expr> {
    let text = text.replace('_', "");
    if let Ok(whole) = text.parse::<i64>() {
        return Ok(i32::try_from(whole).map_or_else(|_| lit(whole), lit));
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64);
    let too_fine = fraction.saturating_sub(exponent.parse().unwrap_or(0)) > MAX_DECIMAL_DIGITS.into();
    let value = match parse_numeric(&text) {
        Err(error) if error.code != Code::Overflow || !text.contains(['.', 'e', 'E']) => return Err(error),
        Ok(value) if !too_fine => value,
        _ => parse_value(&text, SqlType::Float)?,
    };
    ScalarValue::try_from_array(&value, 0).map(lit).map_err(to_error)
}

/// Resolves a node, and makes the changes that are right only once, as it is first planned.
fn finished(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr {
        Expr::ScalarSubquery(subquery) => {
            let plan = settle(subquery.subquery.as_ref().clone()).map_err(to_error)?;
            Ok(Expr::ScalarSubquery(subquery.with_plan(plan.into())))
        }
        Expr::InSubquery(mut test) => {
            let plan = settle(test.subquery.subquery.as_ref().clone()).map_err(to_error)?;
            let subquery = test.subquery.with_plan(plan.into());
            (*test.expr, test.subquery) = compare_with_subquery(*test.expr, Operator::Eq, subquery, schema)?;
            Ok(Expr::InSubquery(test))
        }
        Expr::ScalarFunction(call) if call.name() == "generate_series" => builtins::series_rows(call, schema),
        other => {
            let resolved = resolve(other, schema)?;
            let alternatives = match &resolved {
                Expr::Case(case) => case.when_then_expr.first().map(|(_, then)| &**then),
                Expr::ScalarFunction(call) if builtins::picks_an_argument(call.name()) => call.args.first(),
                Expr::AggregateFunction(call) if builtins::picks_an_argument(call.func.name()) => call.params.args.first(),
                Expr::WindowFunction(call) if builtins::picks_an_argument(call.fun.name()) => call.params.args.first(),
                Expr::ScalarFunction(call) if Function::of(&call.func).is_some() => return Ok(resolved),
                Expr::ScalarFunction(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_) => None,
                _ => return Ok(resolved),
            };
            let picked = alternatives.map(|first| Operand::new(first.clone(), schema)).transpose()?;
            let value = Operand::new(resolved, schema)?;
            // A choice among CHARs is a CHAR, and must be padded on output. DataFusion forgets that.
            Ok(match picked.map(|picked| picked.ty).filter(|ty| ty.char_length().is_some()) {
                Some(char_type) => value.convert(char_type)?.expr,
                None => value.canonical()?.expr,
            })
        }
    }
}

/// DataFusion refuses a VALUES column whose fields differ in their tags.
fn cell(value: Operand) -> Result<Expr> {
    let plain = value.ty.plain();
    Ok(if plain == value.ty { value } else { value.convert(plain)? }.expr)
}

/// The first term of a recursive query fixes its types, so they are given room for what the later rounds make.
fn seed(value: Operand) -> Result<Expr> {
    let roomy = match value.ty.digits() {
        Some(digits) if value.ty.is_decimal() => Type::decimal(MAX_DECIMAL_DIGITS, digits.scale),
        _ if value.ty.family() == Family::Text || value.held_as.is_string() => TEXT,
        _ => value.ty.plain(),
    };
    if roomy == value.ty {
        return Ok(value.expr);
    }
    let name = value.expr.try_as_col().map(|column| column.name.clone());
    let widened = value.convert(roomy)?.expr;
    Ok(name.into_iter().fold(widened, Expr::alias))
}
