//! Reading a rule in Cedar's JSON form, for the code that checks it or splits it up.

use serde_json::{Value, json};

/// Something wrong, or perhaps wrong, with one rule.
pub(super) struct Problem {
    pub is_error: bool,
    pub problem: String,
    pub advice: String,
}

impl Problem {
    pub fn error(problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { is_error: true, problem: problem.into(), advice: advice.into() }
    }

    pub fn warning(problem: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { is_error: false, ..Self::error(problem, advice) }
    }
}

/// Each of Cedar's comparisons of longs, with the method that does the same for decimals.
pub(super) const COMPARISONS: [(&str, &str); 4] = [
    ("<", "lessThan"),
    ("<=", "lessThanOrEqual"),
    (">", "greaterThan"),
    (">=", "greaterThanOrEqual"),
];

/// An expression's operator or function, and what that is applied to.
pub(super) fn split(expression: &Value) -> (&str, &Value) {
    let first = expression.as_object().and_then(|members| members.iter().next());
    first.map_or(("", &Value::Null), |(operator, operands)| (operator, operands))
}

/// The two operands of an operator, or a method's receiver and its argument.
pub(super) fn sides(operands: &Value) -> [&Value; 2] {
    match operands {
        Value::Array(_) => [&operands[0], &operands[1]],
        _ => [&operands["left"], &operands["right"]],
    }
}

/// The comparison that says the same with its sides swapped.
pub(super) fn mirrored(operator: &str) -> &str {
    match operator {
        "<" => ">",
        "<=" => ">=",
        ">" => "<",
        ">=" => "<=",
        same => same,
    }
}

/// The members or the items of a piece of JSON.
pub(super) fn parts(json: &Value) -> impl Iterator<Item = &Value> {
    let members = json.as_object().into_iter().flat_map(|members| members.values());
    members.chain(json.as_array().into_iter().flatten())
}

/// The path below `context` that an expression reads.
pub(super) fn path(expression: &Value) -> Option<Vec<String>> {
    if expression["Var"] == "context" {
        return Some(Vec::new());
    }
    let mut path = path(expression.get(".")?.get("left")?)?;
    path.push(expression["."]["attr"].as_str()?.into());
    Some(path)
}

/// The names that the operands of a `has` test for: several in `context has input.amount`.
pub(super) fn tested_names(has: &Value) -> impl Iterator<Item = &str> {
    let names = has["attr"].as_array().map_or(std::slice::from_ref(&has["attr"]), Vec::as_slice);
    names.iter().filter_map(Value::as_str)
}

/// The text that a constant such as `decimal("1.5")` is made from by this function.
pub(super) fn argument_of<'a>(function: &str, expression: &'a Value) -> Option<&'a str> {
    expression[function][0]["Value"].as_str()
}

/// A variable, a path or a constant, as a rule writes it. `None` for anything longer.
pub(super) fn written(expression: &Value) -> Option<String> {
    let (operator, operands) = split(expression);
    match (operator, operands["__entity"].as_object()) {
        ("Var", _) => operands.as_str().map(Into::into),
        ("Value", Some(entity)) => Some(format!("{}::{}", entity["type"].as_str()?, entity["id"])),
        ("Value", None) => Some(operands.to_string()),
        (".", _) => {
            let (whole, name) = (written(&operands["left"])?, operands["attr"].as_str()?);
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            Some(if is_plain { format!("{whole}.{name}") } else { format!("{whole}[{name:?}]") })
        }
        _ => argument_of(operator, expression).map(|text| format!("{operator}({text:?})")),
    }
}

/// The pattern of a `like`, as a rule writes it.
pub(super) fn pattern(like: &Value) -> String {
    parts(&like["pattern"]).map(|piece| piece["Literal"].as_str().unwrap_or("*")).collect()
}

/// What must all be true for a rule to match: its principal and its resource, and each clause.
pub(super) fn requirements(rule: &Value) -> Vec<Value> {
    let scopes = ["principal", "resource"].into_iter().flat_map(|name| {
        let (scope, variable) = (&rule[name], json!({ "Var": name }));
        let compared = |operator: &str, entity: &Value| {
            json!({ operator: { "left": variable, "right": { "Value": { "__entity": entity } } } })
        };
        let is = |kind| json!({ "is": { "left": variable, "entity_type": kind } });
        let operator = scope["op"].as_str().unwrap_or_default();
        [
            scope.get("entity_type").map(is),
            scope.get("entity").map(|entity| compared(operator, entity)),
            scope["in"].get("entity").map(|entity| compared("in", entity)),
        ]
    });
    let clauses = parts(&rule["conditions"]).map(|clause| match clause["kind"] == "unless" {
        true => json!({ "!": { "arg": clause["body"] } }),
        false => clause["body"].clone(),
    });
    scopes.flatten().chain(clauses).collect()
}
