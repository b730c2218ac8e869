//! A plan as a Cedar request.
//!
//! The input and the facts are built value by value, because Cedar's own JSON reader would take a
//! requester's `__entity` or `__extn` member as an instruction.

use std::sync::LazyLock;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request,
    RestrictedExpression as Expression,
};
use countersign_trust::Identity;
use serde_json::Value;

use crate::model::Plan;
use crate::rules::profile::SkillProfile;

type Error = Box<dyn std::error::Error + Send + Sync>;

pub(super) const ENTITY_TYPES: [&str; 4] = ["Caller", "Group", "Action", "Target"];
/// A Cedar decimal has four places, and stays below this.
const DECIMAL_LIMIT: f64 = 9e14;

/// The requester is the principal, the skill is the action, and the target is the resource. A plan
/// with no target has its skill's id as the resource.
pub(super) fn request(
    requester: &Identity,
    skill: &SkillProfile,
    plan: &Plan,
) -> Result<(Request, Entities), Error> {
    // Cedar parses a type's name with its whole grammar, which is too slow to do for each request.
    static TYPES: LazyLock<[EntityTypeName; 4]> =
        LazyLock::new(|| ENTITY_TYPES.map(|name| name.parse().expect("a plain name")));
    let [caller, group, action, target] = TYPES.each_ref().map(|kind| {
        move |id: &str| EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(id))
    });
    let (principal, asked_for) = (caller(requester.name()), action(&plan.skill));
    let groups = requester.groups().iter().map(|name| group(name));
    let entities = [
        Entity::new_no_attrs(principal.clone(), groups.collect()),
        Entity::new_no_attrs(asked_for.clone(), skill.group().map(action).into_iter().collect()),
    ];
    let resource = target(plan.target.as_ref().unwrap_or(&plan.skill));
    let request = Request::new(principal, asked_for, resource, of(plan, skill)?, None)?;
    Ok((request, Entities::from_entities(entities, None)?))
}

/// `context.input`, `context.facts` and `context.read_only`. The input has its defaults, or leaving
/// a member out would slip its default past a rule.
pub(crate) fn of(plan: &Plan, skill: &SkillProfile) -> Result<Context, Error> {
    let given = plan.input.as_object().into_iter().flatten();
    let left_out = skill.defaults.iter().filter(|(name, _)| plan.input.get(name).is_none());
    Ok(Context::from_pairs([
        ("input".into(), record(given.chain(left_out))?),
        ("facts".into(), record(&plan.facts)?),
        ("read_only".into(), Expression::new_bool(skill.read_only)),
    ])?)
}

/// Cedar has no null, so a null member is left out.
fn record<'a>(
    members: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> Result<Expression, Error> {
    let members = members
        .into_iter()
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
