//! The docs say nothing that the code has left behind.

use std::path::{Path, PathBuf};

use serde_json::Value;
use trainstop_core::policy::json_schema;
use trainstop_core::{ProblemKind, Reason};

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

fn page(name: &str) -> String {
    std::fs::read_to_string(docs().join(name)).unwrap()
}

fn all_text(pattern: &str) -> String {
    let files = glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(docs().to_str().unwrap()))).unwrap();
    files.map(|file| std::fs::read_to_string(file.unwrap()).unwrap()).collect()
}

#[test]
fn the_published_schema_is_the_current_one_and_takes_the_examples() {
    let published: Value = serde_json::from_str(&page("policy.schema.json")).unwrap();
    assert!(published == json_schema(), "run: cargo run -- check --schema > docs/policy.schema.json");
    let validator = jsonschema::validator_for(&published).unwrap();
    for example in ["support-desk", "order-refunds", "production-deploy"] {
        validator
            .validate(&serde_saphyr::from_str(&page(&format!("../examples/{example}/trainstop.yaml"))).unwrap())
            .unwrap();
    }
    assert!(
        !validator.is_valid(&serde_json::json!({ "version": 1, "tools": { "it": { "risk": "read", "aproval": {} } } }))
    );
}

#[test]
fn the_policy_page_s_example_loads() {
    let text = page("policy.md").split("```").nth(1).unwrap().trim_start_matches("yaml").to_owned();
    let source = trainstop_core::policy::Source::new("policy.md", text);
    assert_eq!(
        trainstop_core::Policy::compile(source, std::sync::Arc::new(trainstop_core::destination::Nowhere))
            .unwrap()
            .warnings(),
        []
    );
}

#[test]
fn every_reason_is_documented() {
    let pages = all_text("*.md");
    for word in Reason::ALL.iter().map(Reason::to_string).chain(ProblemKind::ALL.iter().map(ProblemKind::to_string)) {
        assert!(pages.contains(&format!("{word}`")), "{word}");
    }
}

#[test]
fn every_test_that_a_promise_names_exists() {
    let (promises, code) = (page("security.md"), all_text("../crates/**/*.rs"));
    let named = Vec::from_iter(promises.split('`').skip(1).step_by(2).filter(|name| name.contains('_')));
    assert!(!named.is_empty());
    for name in named {
        assert!(code.contains(&format!("fn {name}(")), "{name}");
    }
}
