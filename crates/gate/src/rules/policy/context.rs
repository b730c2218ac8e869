//! A plan as a Cedar request.
//!
//! The input and the facts are built value by value, because Cedar's own JSON reader would take a
//! requester's `__entity` or `__extn` member as an instruction.

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityUid, Request, RestrictedExpression as Expression,
};
use countersign_trust::Identity;
use serde_json::{Map, Value};

use crate::model::Plan;

type Error = Box<dyn std::error::Error + Send + Sync>;

/// A Cedar decimal has four places, and stays below this.
const DECIMAL_LIMIT: f64 = 9e14;

/// The requester is the principal, the skill is the action, and the target is the resource. A plan
/// with no target has its skill's id as the resource.
pub(super) fn request(requester: &Identity, plan: &Plan) -> Result<(Request, Entities), Error> {
    let principal = uid("Caller", requester.name())?;
    let groups = requester.groups().iter().map(|group| uid("Group", group));
    let caller = Entity::new_no_attrs(principal.clone(), groups.collect::<Result<_, _>>()?);
    let entities = Entities::from_entities([caller], None)?;
    let action = uid("Action", &plan.skill)?;
    let resource = uid("Target", plan.target.as_ref().unwrap_or(&plan.skill))?;
    Ok((Request::new(principal, action, resource, of(plan)?, None)?, entities))
}

fn uid(kind: &str, id: &str) -> Result<EntityUid, Error> {
    Ok(EntityUid::from_type_name_and_id(kind.parse()?, EntityId::new(id)))
}

/// `context.input` and `context.facts`.
pub(crate) fn of(plan: &Plan) -> Result<Context, Error> {
    let input = record(plan.input.as_object().unwrap_or(&Map::new()))?;
    Ok(Context::from_pairs([("input".into(), input), ("facts".into(), record(&plan.facts)?)])?)
}

/// Cedar has no null, so a null member is left out.
fn record(members: &Map<String, Value>) -> Result<Expression, Error> {
    let members = members
        .iter()
        .filter(|(_, member)| !member.is_null())
        .map(|(name, member)| Ok((name.clone(), value(member)?)));
    Ok(Expression::new_record(members.collect::<Result<Vec<_>, Error>>()?)?)
}

fn value(json: &Value) -> Result<Expression, Error> {
    Ok(match json {
        Value::Bool(flag) => Expression::new_bool(*flag),
        Value::String(text) => Expression::new_string(text.clone()),
        Value::Object(members) => record(members)?,
        Value::Array(items) => Expression::new_set(
            items
                .iter()
                .filter(|item| !item.is_null())
                .map(value)
                .collect::<Result<Vec<_>, _>>()?,
        ),
        // A number that fits neither type becomes text: comparing it is then an error, which
        // denies. Rounding it or leaving it out could slip past a `forbid`.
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
