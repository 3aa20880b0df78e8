//! Compiles a tool's `arguments` key, which gives the kind and the allowed values of each argument.

use std::borrow::Cow;

use serde_json::Value;

use super::{EntryParser, Tool, ToolCompiler, ToolEntry};
use crate::base::json::{pointer_step, scalar_text};
use crate::model::finding::Verdict;
use crate::model::origin::ValueSource;
use crate::policy::diagnostic::KeyPath;
use crate::policy::file::{ArgumentFile, ValueListsFile};
use crate::policy::{Bindings, Template};
use crate::values::amount::{Amount, Currency};
use crate::values::destination::{DestinationList, PathBase, Purpose, ValueKind};
use crate::values::path_query::{PathQuery, PathStep};
use crate::values::sql::SqlDialect;

/// The compiled form of one entry under a tool's `arguments`.
#[derive(Debug)]
pub struct ArgumentRules {
    /// The entry's key, which is a top-level argument's name or a JSONPath.
    pub name: String,
    /// The parsed JSONPath, or `None` if `name` is a plain name.
    path: Option<PathQuery>,
    pub kind: ValueKind,
    /// The patterns that a value must match. For a `text` argument, this list and the three below apply to the links in
    /// the text.
    pub(crate) only: Option<DestinationList>,
    /// The patterns that a value must not match.
    pub(crate) never: Option<DestinationList>,
    /// The patterns of the values that need no approval.
    pub(crate) allow: Option<DestinationList>,
    /// The sources whose values need no approval.
    pub(crate) from: Option<Vec<ValueSource>>,
    /// True if a source that gives one URL vouches for the URL's whole site.
    pub(crate) same_site: bool,
    /// The type of thing that an id or a name identifies, such as `ticket`.
    pub(crate) of: Option<String>,
    /// The verdict for a value that neither `allow` nor `from` accepts.
    pub(crate) otherwise: Verdict,
    pub(crate) base: PathBase,
    pub(crate) money: AmountFormat,
    /// How to parse the argument, if its kind is `sql`.
    pub(crate) sql: Option<SqlSettings>,
}

/// How to parse an `sql` argument.
#[derive(Debug)]
pub(crate) struct SqlSettings {
    pub dialect: SqlDialect,
    /// The functions, besides the harmless built-in ones, that a `select` may call.
    pub functions: Vec<String>,
}

/// The currency and the unit in which an `amount` argument is given.
#[derive(Clone, Debug, Default)]
pub(crate) struct AmountFormat {
    pub currency: Option<Template>,
    pub is_in_minor_units: bool,
}

impl ArgumentRules {
    /// Returns the name of the top-level argument that a key under `arguments` refers to, such as `to` for
    /// `$.to[*].email`. A key that is not a path starting with a field name is returned unchanged.
    pub fn top_level_of(key: &str) -> String {
        match PathQuery::parse(key).as_ref().and_then(|path| path.steps().next()) {
            Some(PathStep::Field(name)) => name.clone(),
            _ => key.to_owned(),
        }
    }

    /// Returns the values that this entry selects from a call's arguments, in order. Lists are flattened and nulls are
    /// left out.
    pub(crate) fn values<'a>(&self, arguments: &'a Value) -> Vec<&'a Value> {
        let mut found =
            self.path.as_ref().map_or_else(|| Vec::from_iter(arguments.get(&self.name)), |path| path.find(arguments));
        found.reverse();
        let mut values = Vec::new();
        while let Some(value) = found.pop() {
            match value {
                Value::Null => {}
                Value::Array(items) => found.extend(items.iter().rev()),
                _ => values.push(value),
            }
        }
        values
    }

    /// Returns the same values as [`Self::values`], each with its JSON pointer, in no particular order.
    pub(crate) fn values_with_pointers<'a>(&self, arguments: &'a Value) -> Vec<(String, &'a Value)> {
        let mut found: Vec<_> = match &self.path {
            Some(path) => {
                path.locate(arguments).iter().map(|it| (it.location().to_json_pointer(), it.node())).collect()
            }
            None => {
                let pointer = pointer_step(&self.name);
                arguments.get(&self.name).map(|value| (pointer, value)).into_iter().collect()
            }
        };
        let mut values = Vec::new();
        while let Some((pointer, value)) = found.pop() {
            match value {
                Value::Null => {}
                Value::Array(items) => {
                    found.extend(items.iter().enumerate().map(|(index, item)| (format!("{pointer}/{index}"), item)));
                }
                _ => values.push((pointer, value)),
            }
        }
        values
    }

    /// Returns true if a call's arguments have the structure that this entry's path expects. Otherwise the path could
    /// miss a value that should be checked.
    pub(crate) fn has_expected_shape(&self, arguments: &Value) -> bool {
        self.path.as_ref().is_none_or(|path| path.has_expected_shape(arguments))
    }

    /// Returns true if this entry restricts the argument's values with a list, and does not only declare their kind.
    pub fn has_lists(&self) -> bool {
        self.only.is_some() || self.never.is_some() || self.allow.is_some() || self.from.is_some()
    }

    /// Returns true if this entry selects the value at a template's dotted path, such as `payment.amount`.
    pub(super) fn selects(&self, dotted: &str) -> bool {
        if self.path.is_none() {
            return self.name == dotted;
        }
        // Build arguments that hold a marker at the dotted path, and test whether the entry's JSONPath finds the
        // marker.
        let probe = dotted.rsplit('.').fold(Value::Bool(true), |inner, step| match step.parse::<usize>() {
            Ok(index) if index < 1000 => Value::from_iter(std::iter::repeat_n(Value::Null, index).chain([inner])),
            _ => Value::from_iter([(step, inner)]),
        });
        self.values(&probe).iter().any(|value| value.is_boolean())
    }
}

impl Tool {
    /// Returns the name of the resource that a call acts on. The arguments in the name are normalized, so that
    /// different spellings of a value name the same resource.
    pub(crate) fn resource_of(&self, bindings: Bindings<'_>) -> Option<String> {
        let canonical = |path: Option<&str>, value: &Value| {
            let Some(path) = path else { return scalar_text(value).map(Into::into) };
            let argument = self.arguments.iter().find(|argument| argument.selects(path));
            argument
                .and_then(|argument| argument.kind.canonical(value, &argument.base))
                .or_else(|| Some(scalar_text(value)?.trim().to_owned()))
        };
        self.resource.as_ref()?.render_with(bindings, canonical).ok()
    }

    /// Returns the arguments as rules and verifiers see them, with each top-level amount that was given as text
    /// converted to a number.
    pub(crate) fn with_numeric_amounts<'a>(&self, arguments: &'a Value) -> Cow<'a, Value> {
        let mut typed = Cow::Borrowed(arguments);
        for argument in self.arguments.iter().filter(|argument| argument.kind == ValueKind::Amount) {
            let amount = arguments.get(&argument.name).filter(|value| value.is_string()).and_then(Amount::from_json);
            if let Some(number) = amount.and_then(|amount| amount.canonical().parse().ok())
                && let Some(value) = typed.to_mut().get_mut(&argument.name)
            {
                *value = Value::Number(number);
            }
        }
        typed
    }
}

impl AmountFormat {
    /// Parses an amount without converting its unit. The error describes the value that was expected.
    pub fn amount(&self, value: &Value) -> Result<Amount, &'static str> {
        let amount = Amount::from_json(value).ok_or(ValueKind::Amount.expectation())?;
        if self.is_in_minor_units && !amount.is_whole() {
            return Err("a whole number of minor units, such as cents");
        }
        Ok(amount)
    }

    pub fn currency(&self, bindings: Bindings<'_>) -> Option<Currency> {
        Currency::parse(&self.currency.as_ref()?.render(bindings).ok()?)
    }

    /// Converts an amount to its currency's major unit, such as dollars. Returns `None` if the policy declares a
    /// currency and the call's currency is missing or unknown.
    pub fn major_units(&self, amount: Amount, bindings: Bindings<'_>) -> Option<Amount> {
        if self.currency.is_none() {
            return Some(amount);
        }
        self.currency(bindings)
            .map(|currency| if self.is_in_minor_units { currency.major_units(&amount) } else { amount })
    }

    /// Formats a value as money, such as `$10.50 USD`. Returns `None` unless it is an amount in a known currency.
    pub(crate) fn display(&self, value: &Value, bindings: Bindings<'_>) -> Option<String> {
        Some(self.currency(bindings)?.display(&self.major_units(self.amount(value).ok()?, bindings)?))
    }
}

impl ToolCompiler<'_> {
    pub(super) fn arguments(
        &self,
        ToolEntry { file, key_path, .. }: &ToolEntry,
        parser: &mut EntryParser<'_, '_>,
    ) -> Vec<ArgumentRules> {
        file.arguments
            .iter()
            .filter_map(|(name, file)| {
                Some(self.argument(name, file.kind?, file, &key_path.at("arguments").at(name), parser))
            })
            .collect()
    }

    fn argument(
        &self,
        name: &str,
        kind: ValueKind,
        file: &ArgumentFile,
        key_path: &KeyPath,
        parser: &mut EntryParser<'_, '_>,
    ) -> ArgumentRules {
        let path = parser.selector(name, key_path);
        let own = ValueListsFile {
            only: file.only.clone(),
            never: file.never.clone(),
            allow: file.allow.clone(),
            from: file.from.clone(),
            same_site: file.same_site,
            otherwise: file.otherwise,
        };
        let misplaced = [
            ("base", file.base.is_some(), kind == ValueKind::Path),
            ("links", file.links.is_some(), kind == ValueKind::Text),
            ("currency", file.currency.is_some(), kind == ValueKind::Amount),
            ("minor_units", file.minor_units.is_some(), kind == ValueKind::Amount),
            ("only", own.only.is_some(), kind != ValueKind::Text),
            ("never", own.never.is_some(), kind != ValueKind::Text),
            ("allow", own.allow.is_some(), kind != ValueKind::Text),
            ("from", own.from.is_some(), ![ValueKind::Text, ValueKind::Shell, ValueKind::Sql].contains(&kind)),
            ("dialect", file.dialect.is_some(), kind == ValueKind::Sql),
            ("functions", file.functions.is_some(), kind == ValueKind::Sql),
            ("same_site", own.same_site.is_some(), kind == ValueKind::Url),
            ("of", file.of.is_some(), [ValueKind::Id, ValueKind::Name].contains(&kind)),
            ("otherwise", own.otherwise.is_some(), kind != ValueKind::Text),
        ];
        for (key, ..) in misplaced.into_iter().filter(|(_, is_given, is_its_own)| *is_given && !is_its_own) {
            let hint = if kind == ValueKind::Text {
                "lists for the links in text go under `links`"
            } else {
                "remove it, or change the kind"
            };
            parser.diagnostics.error(&key_path.at(key), format!("`{key}` has no effect on the kind `{kind}`"), hint);
        }
        if kind == ValueKind::Sql && file.dialect.is_none() {
            let hint = "add `dialect: postgres`, `dialect: mysql` or `dialect: sqlite`";
            parser.diagnostics.error(key_path, "an `sql` argument needs a `dialect`", hint);
        }
        if file.base.as_ref().is_some_and(|base| base.starts_with('~')) {
            parser.diagnostics.error(&key_path.at("base"), "`~` is not expanded", "write the folder's full path");
        }

        let base = PathBase {
            machine: self.machine.clone(),
            base: file.base.as_ref().map(|base| self.machine.folder().join(base)),
        };
        let (lists, lists_place) =
            file.links.as_ref().map_or((&own, key_path.clone()), |links| (links, key_path.at("links")));
        if lists.otherwise.is_some() && lists.allow.is_none() && lists.from.is_none() {
            parser.diagnostics.error(
                &lists_place.at("otherwise"),
                "`otherwise` has no effect without `allow` or `from`",
                "add `allow` or `from` to say which values need no approval, or remove `otherwise`",
            );
        }
        if lists.same_site == Some(true) && lists.from.is_none() {
            parser.diagnostics.error(
                &lists_place.at("same_site"),
                "`same_site` has no effect without `from`",
                "add `from` to say which sources vouch for a site, or remove `same_site`",
            );
        }
        let mut list = |key, patterns: &Option<Vec<String>>, purpose| {
            let mut list = DestinationList::new(purpose);
            for (index, pattern) in patterns.as_ref()?.iter().enumerate() {
                if let Err(hint) = list.add(kind, pattern, &base) {
                    parser.diagnostics.error(
                        &lists_place.at(key).at(index),
                        format!("`{pattern}` is not a pattern for the kind `{kind}`"),
                        hint,
                    );
                }
            }
            Some(list)
        };
        ArgumentRules {
            only: list("only", &lists.only, Purpose::Permit),
            never: list("never", &lists.never, Purpose::Forbid),
            allow: list("allow", &lists.allow, Purpose::Permit),
            otherwise: lists.otherwise.map_or(Verdict::Hold, Into::into),
            from: lists.from.clone(),
            same_site: lists.same_site.unwrap_or(false),
            of: file.of.clone(),
            money: compile_amount_format(file, key_path, parser),
            sql: file
                .dialect
                .map(|dialect| SqlSettings { dialect, functions: file.functions.clone().unwrap_or_default() }),
            name: name.to_owned(),
            path,
            kind,
            base,
        }
    }
}

fn compile_amount_format(file: &ArgumentFile, key_path: &KeyPath, parser: &mut EntryParser<'_, '_>) -> AmountFormat {
    let is_in_minor_units = file.minor_units.unwrap_or(false);
    match &file.currency {
        None if is_in_minor_units => parser.diagnostics.error(
            &key_path.at("minor_units"),
            "`minor_units` needs a `currency`",
            "add `currency`, which determines how many minor units make one major unit",
        ),
        Some(code) if !code.contains('{') && Currency::parse(code).is_none() => {
            parser.diagnostics.error(
                &key_path.at("currency"),
                format!("`{code}` is not a currency"),
                "use an ISO 4217 code, or \"{args.currency}\"",
            );
        }
        Some(_) | None => {}
    }
    AmountFormat {
        currency: file.currency.as_ref().and_then(|text| parser.template(text, &key_path.at("currency"))),
        is_in_minor_units,
    }
}
