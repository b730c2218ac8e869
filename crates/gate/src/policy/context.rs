//! A plan's input and facts as Cedar values.
//!
//! They are built one by one, because Cedar's own JSON reader would take a requester's `__entity`
//! or `__extn` member as an instruction.

use cedar_policy::{Context, RestrictedExpression as Expression};
use countersign_engine::HandlerError;
use serde_json::{Map, Value};

use crate::Plan;

/// A Cedar decimal has four places, and stays below this.
const DECIMAL_LIMIT: f64 = 9e14;

pub(crate) fn of(plan: &Plan) -> Result<Context, HandlerError> {
    let input = record(plan.input.as_object().unwrap_or(&Map::new()))?;
    Ok(Context::from_pairs([("input".into(), input), ("facts".into(), record(&plan.facts)?)])?)
}

/// Cedar has no null, so a null member is left out.
fn record(members: &Map<String, Value>) -> Result<Expression, HandlerError> {
    let members = members
        .iter()
        .filter(|(_, it)| !it.is_null())
        .map(|(name, it)| Ok((name.clone(), value(it)?)));
    Ok(Expression::new_record(members.collect::<Result<Vec<_>, HandlerError>>()?)?)
}

fn value(json: &Value) -> Result<Expression, HandlerError> {
    Ok(match json {
        Value::Bool(flag) => Expression::new_bool(*flag),
        Value::String(text) => Expression::new_string(text.clone()),
        Value::Object(members) => record(members)?,
        Value::Array(items) => Expression::new_set(
            items.iter().filter(|it| !it.is_null()).map(value).collect::<Result<Vec<_>, _>>()?,
        ),
        // A number that fits neither type becomes text: comparing it is then an error, which denies.
        // Rounding it or leaving it out could slip past a `forbid`.
        number => match (number.as_i64(), number.as_f64().and_then(decimal)) {
            (Some(integer), _) => Expression::new_long(integer),
            (None, Some(decimal)) => Expression::new_decimal(decimal),
            (None, None) => Expression::new_string(number.to_string()),
        },
    })
}

fn decimal(number: f64) -> Option<String> {
    Some(format!("{number:.4}"))
        .filter(|text| number.abs() < DECIMAL_LIMIT && text.parse() == Ok(number))
}
