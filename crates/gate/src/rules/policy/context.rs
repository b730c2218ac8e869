//! A plan as a Cedar request.
//!
//! The input and the facts are built value by value, because Cedar's own JSON reader would take a
//! requester's `__entity` or `__extn` member as an instruction.

use std::sync::LazyLock;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request,
    RestrictedExpression as Expression,
};
use countersign_protocol::Timestamp;
use countersign_trust::{Identity, token_claims};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::model::Plan;
use crate::rules::profile::SkillProfile;

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;

pub(super) const ENTITY_TYPES: [&str; 4] = ["Caller", "Group", "Action", "Target"];
/// A Cedar decimal has four places, and stays below this.
const DECIMAL_LIMIT: f64 = 9e14;

pub(super) const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// Which of the context's further members a policy names. It gets only those, since `decimals`
/// costs as much again as the input.
#[derive(Clone)]
pub(crate) struct NamedMembers {
    decimals: bool,
    target: bool,
    token: bool,
    pub(super) now: bool,
    pub(super) local: bool,
    /// The zone of `local`.
    pub(super) zone: TimeZone,
}

impl NamedMembers {
    pub fn named(is_named: impl Fn(&str) -> bool) -> Self {
        let [decimals, target, token, now, local] =
            ["decimals", "target", "token", "now", "local"].map(is_named);
        Self { decimals, target, token, now, local, zone: TimeZone::UTC }
    }
}

/// How a number becomes a Cedar value.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    LongIfWhole,
    Decimal,
}

/// The requester is the principal, the skill is the action, and the target is the resource. A plan
/// with no target has its skill's id as the resource.
pub(super) fn request(
    requester: &Identity,
    skill: &SkillProfile,
    plan: &Plan,
    context: Context,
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
    let request = Request::new(principal, asked_for, resource, context, None)?;
    Ok((request, Entities::from_entities(entities, None)?))
}

/// The context. The input has its defaults, or leaving a member out would slip its default past a
/// rule.
pub(crate) fn of(
    requester: &Identity,
    plan: &Plan,
    skill: &SkillProfile,
    named: &NamedMembers,
    now: Timestamp,
) -> Result<Context, Error> {
    let given = plan.input.as_object().into_iter().flatten();
    let left_out = skill.defaults.iter().filter(|(name, _)| plan.input.get(name).is_none());
    let input = given.chain(left_out);
    let mut members = vec![
        ("input", record(input.clone(), Numbers::LongIfWhole)?),
        ("facts", record(&plan.facts, Numbers::LongIfWhole)?),
        ("read_only", Expression::new_bool(skill.read_only)),
    ];
    if named.decimals {
        members.push(("decimals", record(input, Numbers::Decimal)?));
    }
    if let Some(target) = plan.target.as_ref().filter(|_| named.target) {
        members.push(("target", Expression::new_string(target.clone())));
    }
    if named.token {
        members.push(("token", record(token_claims(requester), Numbers::LongIfWhole)?));
    }
    if named.now {
        members.push(("now", Expression::new_datetime(now.to_string())));
    }
    if named.local {
        members.push(("local", local(now, &named.zone)?));
    }
    Ok(Context::from_pairs(members.into_iter().map(|(name, member)| (name.into(), member)))?)
}

/// What the calendar and the clock show in this zone.
fn local(now: Timestamp, zone: &TimeZone) -> Result<Expression, Error> {
    let shown = zone.to_datetime(jiff::Timestamp::from_millisecond(now.as_millis())?);
    let weekday = WEEKDAYS[shown.weekday().to_monday_zero_offset() as usize];
    Ok(Expression::new_record([
        ("date".into(), Expression::new_string(shown.date().to_string())),
        ("weekday".into(), Expression::new_string(weekday.into())),
        ("hour".into(), Expression::new_long(shown.hour().into())),
        ("minute".into(), Expression::new_long(shown.minute().into())),
    ])?)
}

/// Cedar has no null, so a null member is left out.
fn record<'a>(
    members: impl IntoIterator<Item = (&'a String, &'a Value)>,
    numbers: Numbers,
) -> Result<Expression, Error> {
    let members = members
        .into_iter()
        .filter(|(_, member)| !member.is_null())
        .map(|(name, member)| Ok((name.clone(), value(member, numbers)?)));
    Ok(Expression::new_record(members.collect::<Result<Vec<_>, Error>>()?)?)
}

fn value(json: &Value, numbers: Numbers) -> Result<Expression, Error> {
    Ok(match json {
        Value::Bool(flag) => Expression::new_bool(*flag),
        Value::String(text) => Expression::new_string(text.clone()),
        Value::Object(members) => record(members, numbers)?,
        Value::Array(items) => Expression::new_set(
            items
                .iter()
                .filter(|item| !item.is_null())
                .map(|item| value(item, numbers))
                .collect::<Result<Vec<_>, _>>()?,
        ),
        // A number that does not fit becomes text: comparing it is then an error, which denies.
        // Rounding it or leaving it out could slip past a `forbid`.
        number => {
            let long = number.as_i64().filter(|_| numbers == Numbers::LongIfWhole);
            match (long, number.as_f64().and_then(decimal)) {
                (Some(integer), _) => Expression::new_long(integer),
                (None, Some(decimal)) => Expression::new_decimal(decimal),
                (None, None) => Expression::new_string(number.to_string()),
            }
        }
    })
}

fn decimal(number: f64) -> Option<String> {
    Some(format!("{number:.4}"))
        .filter(|text| number.abs() < DECIMAL_LIMIT && text.parse() == Ok(number))
}
