//! Runs a prepared expression: with a bound on its work, and with arithmetic on decimals.

use std::cell::RefCell;
use std::sync::LazyLock;

use bigdecimal::{BigDecimal, Zero};
use cel::{Context, ExecutionError, IdedExpr, ResolveResult, Value};

use super::Fault;
use super::inputs::decimal_of;

pub(super) const METERED: &str = "@metered";
/// A step is about one comparison, so this is a small fraction of a second.
const MAX_STEPS: usize = 20_000_000;
const STEPS_PER_ITEM: usize = 200;

type Operator =
    (&'static str, &'static str, fn(Value, Value) -> ResolveResult, fn(BigDecimal, BigDecimal) -> Option<BigDecimal>);

/// Each operator, the function that stands in for it, and what it does to other values and to decimals.
const ARITHMETIC: [Operator; 4] = [
    ("_+_", "@add", |a, b| a + b, |a, b| Some(a + b)),
    ("_-_", "@subtract", |a, b| a - b, |a, b| Some(a - b)),
    ("_*_", "@multiply", |a, b| a * b, |a, b| Some(a * b)),
    ("_/_", "@divide", |a, b| a / b, |a, b| (!b.is_zero()).then(|| a / b)),
];

#[derive(Default)]
struct Meter {
    steps: usize,
    /// For each loop, the weight of the data that its body reads.
    weights: Vec<usize>,
}

thread_local! {
    /// The crate's functions cannot borrow from one evaluation, and an evaluation stays on its thread.
    static METER: RefCell<Meter> = RefCell::default();
}

static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::default();
    // A function that failed to register would be an error, and so a denial, wherever it is called.
    for (_, name, plain, exact) in ARITHMETIC {
        drop(root.add_function(name, move |a: Value, b: Value| arithmetic(a, b, plain, exact)));
    }
    drop(root.add_function(METERED, metered));
    root
});

pub(super) fn exact_form(operator: &str) -> Option<&'static str> {
    ARITHMETIC.iter().find(|(symbol, ..)| *symbol == operator).map(|(_, name, ..)| *name)
}

pub(super) fn run(tree: &IdedExpr, variables: Vec<(&str, Value)>, weights: Vec<usize>) -> Result<ResolveResult, Fault> {
    METER.set(Meter { steps: 0, weights });
    let mut scope = ROOT.new_inner_scope();
    variables.into_iter().for_each(|(name, value)| scope.add_variable_from_value(name, value));
    let answer = scope.resolve(tree);
    // `||` and `exists` can swallow an error, so the meter has the last word.
    if METER.take().steps > MAX_STEPS { Err(Fault::TooMuchWork) } else { Ok(answer) }
}

/// Charges for a whole loop before it starts.
fn metered(range: Value, number: i64) -> ResolveResult {
    let weight = METER.with_borrow(|meter| meter.weights.get(number as usize).copied().unwrap_or(MAX_STEPS));
    charge(length(&range).saturating_mul(STEPS_PER_ITEM + weight)).map(|()| range)
}

/// Two `int`s stay `int`s, as CEL has it. Any other two numbers are worked out as decimals, so that `0.3 - 0.1` is
/// `0.2`, and `args.amount * 2` does not depend on whether the amount has cents.
fn arithmetic(
    a: Value,
    b: Value,
    plain: fn(Value, Value) -> ResolveResult,
    exact: fn(BigDecimal, BigDecimal) -> Option<BigDecimal>,
) -> ResolveResult {
    let decimal = |value: &Value| match value {
        Value::Int(int) => Some(BigDecimal::from(*int)),
        Value::UInt(int) => Some(BigDecimal::from(*int)),
        Value::Float(double) => decimal_of(*double),
        _ => None,
    };
    match decimal(&a).zip(decimal(&b)).filter(|_| !matches!((&a, &b), (Value::Int(_), Value::Int(_)))) {
        Some((a, b)) => {
            let nearest = exact(a, b)
                .and_then(|answer| answer.to_scientific_notation().parse::<f64>().ok())
                .filter(|double| double.is_finite());
            nearest.map(Value::Float).ok_or_else(|| ExecutionError::function_error("arithmetic", "no finite answer"))
        }
        None => charge(length(&a) + length(&b)).and_then(|()| plain(a, b)),
    }
}

fn charge(steps: usize) -> Result<(), ExecutionError> {
    METER.with_borrow_mut(|meter| {
        meter.steps = meter.steps.saturating_add(steps);
        if meter.steps > MAX_STEPS { Err(ExecutionError::function_error(METERED, "too much work")) } else { Ok(()) }
    })
}

fn length(value: &Value) -> usize {
    match value {
        Value::List(items) => items.len(),
        Value::Map(map) => map.map.len(),
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}
