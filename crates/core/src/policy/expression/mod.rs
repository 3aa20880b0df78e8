//! Conditions in the Common Expression Language (CEL), as used by a rule's `when` and a verifier's `expect`.
//!
//! The `cel` crate neither validates an expression nor limits the work of evaluating one. `prepare` therefore validates
//! each expression when the policy loads, and rewrites it to call the functions in `runtime`. Those functions limit the
//! work and keep decimal arithmetic exact.

mod inputs;
mod prepare;
mod runtime;

use std::sync::Arc;

use cel::ExecutionError;
use cel::IdedExpr;
use regex::Regex;
use serde_json::{Value, json};

use self::inputs::FieldTree;
use crate::policy::Bindings;

/// The field of `run` that holds the user's words.
const USER_INPUT: &str = "input";

/// A validated CEL condition that is ready to be evaluated.
#[derive(Debug)]
pub struct Expression {
    source: String,
    tree: IdedExpr,
    /// The fields of `args`, `run` and `result` that the expression reads.
    paths: FieldTree,
    /// The fields that the body of each loop reads, which determine the cost of one iteration. `None` means that the
    /// body may read anything that the expression does.
    loops: Vec<Option<FieldTree>>,
    /// The compiled regular expressions of the expression's `matches` calls.
    patterns: Arc<[Regex]>,
}

/// The reason why an expression could not be evaluated. The error never includes a value, because the agent sees the
/// error and must not see the data that a verifier read.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum EvaluationError {
    /// The expression reads a field with this name, and the data has no such field.
    MissingField(String),
    /// A number has too many digits to be compared exactly.
    InexactNumber,
    /// An operation failed, usually because a value has the wrong type, or the result is not a boolean.
    WrongType,
    /// The evaluation exceeded the limit on steps or on the number of values.
    TooMuchWork,
    /// The expression reads `run.input`, and the user's words were not loaded.
    NoUserInput,
}

impl Expression {
    /// Returns the names of the top-level arguments that the expression reads.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &String> {
        self.paths.child("args").into_iter().flat_map(FieldTree::names)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns true if the expression reads `result.FIELD`.
    pub(crate) fn reads_result_field(&self, field: &str) -> bool {
        self.paths.child("result").is_some_and(|result| result.names().any(|name| name == field))
    }

    /// Returns true if the expression reads `run.input`.
    pub(crate) fn reads_user_input(&self) -> bool {
        self.paths.child("run").is_some_and(|run| run.child(USER_INPUT).is_some())
    }

    /// Evaluates the condition for one call. `result` is the data that a verifier's read returned.
    pub(crate) fn evaluate(&self, bindings: Bindings<'_>, result: Option<&Value>) -> Result<bool, EvaluationError> {
        // This is an error at once, because `has(run.input)` or `||` could otherwise hide that the words are missing.
        let user_input = self.reads_user_input().then(|| bindings.user_input.ok_or(EvaluationError::NoUserInput));
        let user_input = user_input.transpose()?;
        let run = self.paths.child("run").map(|_| {
            let mut run = json!({
                "agent": bindings.run.agent,
                "environment": bindings.environment,
                "user": bindings.run.user,
                "tenant": bindings.run.tenant,
                USER_INPUT: user_input,
            });
            // Null fields are removed so that reading a missing user or tenant is an error. A null would compare equal
            // to a null in a record, and the check would pass.
            if let Some(fields) = run.as_object_mut() {
                fields.retain(|_, value| !value.is_null());
            }
            run
        });
        let variables = [("args", Some(bindings.args)), ("run", run.as_ref()), ("result", result)];
        let weigh = |paths: &FieldTree| {
            variables.iter().filter_map(|(name, value)| Some(paths.child(name)?.estimate_steps((*value)?))).sum()
        };
        let weights = self.loops.iter().map(|body| weigh(body.as_ref().unwrap_or(&self.paths))).collect();
        let converted = variables
            .iter()
            .filter_map(|(name, value)| Some(self.paths.child(name)?.convert((*value)?).map(|value| (*name, value))));
        match runtime::run(&self.tree, converted.collect::<Result<_, _>>()?, weights, self.patterns.clone())? {
            Ok(cel::Value::Bool(answer)) => Ok(answer),
            Err(ExecutionError::NoSuchKey(key)) if self.source.contains(key.as_str()) => {
                Err(EvaluationError::MissingField(key.to_string()))
            }
            Ok(_) | Err(_) => Err(EvaluationError::WrongType),
        }
    }
}

impl std::fmt::Display for EvaluationError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::MissingField(key) => write!(f, "`{key}` is missing"),
            Self::InexactNumber => f.write_str("a number has too many digits to compare exactly"),
            Self::WrongType => f.write_str("a value is missing, or of the wrong type"),
            Self::TooMuchWork => f.write_str("the lists that it reads are too long to evaluate"),
            Self::NoUserInput => {
                f.write_str("the user's words have been erased or are too long to load, so a new run is needed")
            }
        }
    }
}
