//! Holds the arguments that a tool's entry mentions against the tool's schema, so that a misspelling fails at load.

use crate::policy::diagnostic::{Place, Report};
use crate::policy::{Schema, Template};

pub(super) struct Names<'a, 'r> {
    /// Absent until the tool is pinned. The policy is compiled again then.
    pub schema: Option<&'a Schema>,
    pub report: &'a mut Report<'r>,
}

impl Names<'_, '_> {
    pub fn argument(&mut self, name: &str, place: &Place) {
        if let Some(schema) = self.schema.filter(|schema| !schema.names.contains(name)) {
            self.report.unknown(place, "argument", name, &schema.names);
        }
    }

    pub fn arguments(&mut self, names: Option<&[String]>, place: &Place) {
        for (index, name) in names.into_iter().flatten().enumerate() {
            self.argument(name, &place.at(index));
        }
    }

    pub fn template(&mut self, text: &str, place: &Place) -> Option<Template> {
        let hint = "use {args.NAME}, {run.user}, {run.tenant}, {run.agent} or {run.environment}; {{ and }} are braces";
        let template = Template::parse(text).map_err(|fault| self.report.error(place, fault, hint)).ok()?;
        template.arguments().for_each(|name| self.argument(name, place));
        Some(template)
    }
}
