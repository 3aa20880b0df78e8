//! Converts amounts that a tool takes in minor units, such as cents, to major units for a reviewer to edit, and back
//! again.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::base::problem::{Problem, ProblemKind};
use crate::model::call::Call;
use crate::policy::{ArgumentRules, Bindings, Policy};
use crate::values::amount::{Amount, Currency};
use crate::values::destination::ValueKind;

const WHOLE_UNITS: &str = "an amount in whole currency units, such as dollars and not cents";

/// A call's arguments in the form that a person reads and types. For example, 15000 cents is shown as 150.00.
pub struct MoneyView<'a> {
    call: &'a Call,
    original: Value,
    shown: Value,
    /// The arguments whose amounts were converted to major units.
    converted: Vec<&'a ArgumentRules>,
    /// The amounts that the tool itself takes in major units.
    unconverted: Vec<&'a ArgumentRules>,
}

impl<'a> MoneyView<'a> {
    pub fn of(call: &'a Call, policy: &'a Policy) -> Self {
        let original: Value = call.arguments.parse().unwrap_or_default();
        let declared = policy.tool(&call.tool).into_iter().flat_map(|tool| &tool.arguments);
        let amounts = declared.filter(|argument| argument.kind == ValueKind::Amount);
        let (in_minor_units, unconverted): (Vec<_>, _) = amounts.partition(|it| it.money.is_in_minor_units);
        let mut view = Self { call, shown: original.clone(), original, converted: Vec::new(), unconverted };
        for argument in in_minor_units {
            // An argument that cannot be parsed as money is shown and edited unconverted.
            if let Some(amounts) = view.in_major_units(argument) {
                replace(&mut view.shown, amounts);
                view.converted.push(argument);
            }
        }
        view
    }

    pub fn shown(&self) -> &Value {
        &self.shown
    }

    /// Returns whether a top-level argument is, or contains, an amount that was converted.
    pub fn has_money(&self, name: &str) -> bool {
        self.converted.iter().any(|argument| ArgumentRules::top_level_of(&argument.name) == name)
    }

    /// Says how to type the value at `place`, if that is money. Each step of `place` is a field's name or a list's
    /// index. The place need not exist yet.
    pub fn amount_hint(&self, place: &[Value]) -> Option<String> {
        let sample = place.iter().rev().fold(Value::from(0), |inner, step| match step {
            Value::String(name) => Value::from_iter([(name.clone(), inner)]),
            index => Value::from_iter((0..index.as_u64().unwrap_or_default()).map(|_| Value::Null).chain([inner])),
        });
        let selects = |argument: &&&ArgumentRules| argument.values(&sample).into_iter().any(Value::is_number);
        let hint = |argument: &&ArgumentRules| self.currency(argument, &self.original).map(Currency::input_hint);
        match self.converted.iter().find(selects) {
            Some(argument) => Some(hint(argument).unwrap_or_else(|| WHOLE_UNITS.to_owned())),
            None => self.unconverted.iter().find(selects).and_then(hint),
        }
    }

    /// Converts a person's edit of the shown arguments back into arguments for the tool. Amounts are read in the
    /// currency that the edited arguments give.
    pub fn to_arguments(&self, mut edited: Value) -> Result<Value, Problem> {
        let mut amounts = BTreeMap::new();
        for argument in &self.converted {
            let refused = |rule: String| ProblemKind::InvalidRequest.because(format!("`{}` {rule}.", argument.name));
            for (pointer, typed) in argument.values_with_pointers(&edited) {
                let currency = self.currency(argument, &edited);
                let currency = currency.ok_or_else(|| refused("needs a currency, such as USD".to_owned()))?;
                let minor = Amount::from_json(typed).and_then(|major| currency.minor_units(&major));
                let minor = minor.ok_or_else(|| refused(format!("must be {}", currency.input_hint())))?;
                // An amount whose value has not changed keeps its original JSON text.
                let unchanged =
                    self.original.pointer(&pointer).filter(|it| Amount::from_json(it).as_ref() == Some(&minor));
                amounts.insert(pointer, unchanged.cloned().unwrap_or_else(|| of_same_type(typed, minor.canonical())));
            }
        }
        replace(&mut edited, amounts);
        Ok(edited)
    }

    /// Returns each of the argument's amounts in major units, by its JSON pointer.
    fn in_major_units(&self, argument: &ArgumentRules) -> Option<BTreeMap<String, Value>> {
        let convert = |(pointer, value)| {
            let currency = self.currency(argument, &self.original)?;
            let major = currency.major_units(&argument.money.amount(value).ok()?);
            Some((pointer, of_same_type(value, currency.format_number(&major))))
        };
        argument.values_with_pointers(&self.original).into_iter().map(convert).collect()
    }

    fn currency(&self, argument: &ArgumentRules, arguments: &Value) -> Option<Currency> {
        argument.money.currency(Bindings::new(arguments, &self.call.run, &self.call.environment))
    }
}

/// Returns `digits` as a JSON number if `model` is a number, and otherwise as a string. Tools differ in which they
/// expect.
fn of_same_type(model: &Value, digits: String) -> Value {
    match digits.parse() {
        Ok(number) if model.is_number() => Value::Number(number),
        _ => Value::String(digits),
    }
}

fn replace(arguments: &mut Value, by_pointer: BTreeMap<String, Value>) {
    for (pointer, value) in by_pointer {
        if let Some(place) = arguments.pointer_mut(&pointer) {
            *place = value;
        }
    }
}
