//! The part of the `provenance` check that looks for secrets and private text in a call's arguments.

use std::borrow::Cow;
use std::collections::HashSet;

use super::Objection;
use super::values::TracedValue;
use crate::checks::proxy::has_content_elsewhere;
use crate::checks::searched_texts::{decoded_forms, written_texts_of};
use crate::model::status::{Reason, Risk};
use crate::policy::{Bindings, Tool};
use crate::provenance::{EvidenceQuery, without_links};
use crate::values::destination::{PathBase, ValueKind};

/// Returns the objection about secrets and the objection about private text, where the call deserves them.
pub(super) fn objections(
    tool: &Tool,
    bindings: Bindings<'_>,
    values: &[TracedValue<'_>],
    query: &EvidenceQuery<'_>,
) -> [Option<Objection>; 2] {
    if !query.restricted.is_any() {
        return [None, None];
    }
    let arguments = bindings.args.as_object().into_iter().flatten();
    // A read may have arguments that its schema does not name. The agent chose their names, so those are searched too.
    let is_stray = |name: &str| tool.schema.as_ref().is_none_or(|schema| !schema.names.contains(name));
    let texts = Vec::from_iter(arguments.map(|(name, value)| {
        (name.as_str(), written_texts_of(Some(name.as_str()).filter(|name| is_stray(name)), value))
    }));
    let private = reader_objection(tool, &texts, values, query).or_else(|| link_objection(tool, &texts, values, query));
    let secret = secret_objection(tool, &texts, values, query).or_else(|| unsearched_objection(tool, bindings));
    [secret, private]
}

/// Holds an upload or a push in a run that has read secrets or private text. Its content is not in its arguments, so
/// the gate cannot search it for them.
fn unsearched_objection(tool: &Tool, bindings: Bindings<'_>) -> Option<Objection> {
    let message = "The run has read a secret or a private record, and this upload or push could contain it.";
    has_content_elsewhere(tool, bindings.args).then(|| Objection::hold(Reason::SecretInArgument, message))
}

/// The name of each argument, with the texts in it.
type ArgumentTexts<'a> = [(&'a str, Vec<Cow<'a, str>>)];

/// Holds a call that contains a secret, or denies it if it also has an untrusted destination.
fn secret_objection(
    tool: &Tool,
    texts: &ArgumentTexts<'_>,
    values: &[TracedValue<'_>],
    query: &EvidenceQuery<'_>,
) -> Option<Objection> {
    let has_secret = |text: &str| query.has_secret_in(text) || decoded_forms(text).any(|it| query.has_secret_in(&it));
    let Some((name, _)) = texts.iter().find(|(_, texts)| texts.iter().any(|text| has_secret(text))) else {
        let could_send = tool.risk != Risk::Read || tool.is_public || values.iter().any(is_destination);
        let message = "The run has read more secrets than the gate can look for, so this call could contain one.";
        return (query.restricted.has_lost_secrets && could_send)
            .then(|| Objection::hold(Reason::SecretInArgument, message));
    };
    let holds = format!("`{name:.200}` holds a secret that the run has read");
    let objection = match values.iter().find(|value| !value.is_doubtful && is_unvouched_destination(value)) {
        Some(value) => {
            let message = format!(
                "{holds}, and the destination in `{}` does not come from a trusted source. Tell the user.",
                value.argument.name
            );
            Objection::deny(Reason::SecretInArgument, message)
        }
        None => Objection::hold(Reason::SecretInArgument, format!("{holds}.")),
    };
    Some(objection.about(name))
}

/// Holds a call that could send private text to someone who may not read it.
fn reader_objection(
    tool: &Tool,
    texts: &ArgumentTexts<'_>,
    values: &[TracedValue<'_>],
    query: &EvidenceQuery<'_>,
) -> Option<Objection> {
    if !query.restricted.has_private {
        return None;
    }
    if tool.is_public {
        let message = "The run has read a private record, and anyone can see what this tool sends.";
        return Some(Objection::hold(Reason::ReaderNotAllowed, message));
    }
    // If the call has no recipient, its ids and links are the only sign of where the text goes.
    let has_recipient = values.iter().any(TracedValue::is_recipient);
    let is_an_end = |value: &&TracedValue<'_>| {
        if has_recipient {
            value.is_recipient()
        } else {
            [ValueKind::Id, ValueKind::Text].contains(&value.argument.kind)
        }
    };
    let ends = Vec::from_iter(values.iter().filter(is_an_end));
    let mut strangers =
        ends.iter().filter(|value| query.find_in_user_input(&value.spellings, None).is_none()).peekable();
    let goes_anywhere = ends.is_empty()
        && tool.risk >= Risk::External
        && values.iter().all(|value| value.argument.kind != ValueKind::Path);
    if strangers.peek().is_none() && !goes_anywhere {
        return None;
    }
    let prose = forms_that_could_be_private(texts, values);
    let may_read = query.reader_test(prose.iter().map(AsRef::as_ref))?;
    if goes_anywhere {
        return Some(Objection::hold(
            Reason::ReaderNotAllowed,
            "The call repeats words from a private record, and the policy does not say who receives them.",
        ));
    }
    let name =
        &strangers.find(|value| !value.spellings.iter().any(|identity| may_read(&identity.value)))?.argument.name;
    let message = format!("The call repeats words from a private record, which `{name}` may not read.");
    Some(Objection::hold(Reason::ReaderNotAllowed, message).about(name))
}

/// Holds a call with a composed link that carries private text or a private link. Whoever receives the call, the link's
/// site reads the link as soon as it is opened or previewed.
fn link_objection(
    tool: &Tool,
    texts: &ArgumentTexts<'_>,
    values: &[TracedValue<'_>],
    query: &EvidenceQuery<'_>,
) -> Option<Objection> {
    if !query.restricted.has_private {
        return None;
    }
    let composed = values.iter().filter(|value| !value.traced.is_given_whole()).filter_map(|value| {
        let link = value.spellings.first().filter(|it| it.kind == ValueKind::Url && !is_plain_mail_link(&it.value))?;
        Some((value.argument.name.as_str(), link.value.as_str()))
    });
    let is_url = |name: &str| tool.arguments.iter().any(|it| it.name == name && it.kind == ValueKind::Url);
    let urls = texts.iter().filter(|(name, _)| is_url(name));
    let climbing = urls.flat_map(|(name, texts)| texts.iter().filter(|it| climbs(it)).map(|it| (*name, it.as_ref())));
    let (name, _) = composed.chain(climbing).find(|&(_, link)| {
        let decoded = Vec::from_iter(decoded_forms(link));
        let may_read = query.reader_test(decoded.iter().map(String::as_str).chain([link]));
        may_read.is_some_and(|may_read| !may_read(link)) || query.carries_private_link(link)
    })?;
    let message = format!("A link in `{name}` repeats part of a private record, which the link's site may not read.");
    Some(Objection::hold(Reason::ReaderNotAllowed, message).about(name))
}

fn is_plain_mail_link(link: &str) -> bool {
    link.starts_with("mailto:") && !link.contains('?')
}

/// Returns whether a link has a `..` segment. Parsing a URL removes the segments that `..` cancels, but the tool still
/// receives them.
fn climbs(link: &str) -> bool {
    link.contains("/..") || decoded_forms(link).any(|it| it.contains("/.."))
}

/// Returns the forms of the call's texts that are compared with private text.
///
/// A link that was approved, or that a trusted source gave whole, is left out. Any other link is read as words, because
/// the model could have put private text into it. Each text is also compared without any of its links, since that is
/// how private text is indexed.
fn forms_that_could_be_private<'a>(texts: &'a ArgumentTexts<'_>, values: &[TracedValue<'_>]) -> Vec<Cow<'a, str>> {
    let given = values.iter().filter(|value| value.traced.is_given_whole()).flat_map(|value| &value.spellings);
    let given = HashSet::<_>::from_iter(given.filter(|it| it.kind == ValueKind::Url).map(|it| it.value.as_str()));
    let base = PathBase::empty();
    let is_given = |link: &str| {
        !given.is_empty()
            && !climbs(link)
            && ValueKind::Url.canonical_spellings(&link.into(), &base).iter().any(|it| given.contains(it.as_str()))
    };
    let mut forms = Vec::new();
    for text in texts.iter().flat_map(|(_, texts)| texts).filter(|text| !is_given(text)) {
        let (as_words, prose) = (without_links(text, is_given), without_links(text, |_| true));
        for form in (prose != as_words).then_some(prose).into_iter().chain([as_words]) {
            forms.extend(decoded_forms(&form).map(Cow::from));
            forms.push(form);
        }
    }
    forms
}

fn is_destination(value: &TracedValue<'_>) -> bool {
    matches!(value.argument.kind, ValueKind::Email | ValueKind::Url | ValueKind::Account | ValueKind::Text)
}

/// Returns whether a value could send a secret somewhere untrusted. That is so if the value fails its argument's
/// `allow` and `from`, or if the argument has no such lists and the value is a destination with no trusted source.
fn is_unvouched_destination(value: &TracedValue<'_>) -> bool {
    let argument = value.argument;
    let has_no_lists = argument.from.is_none() && argument.allow.is_none() && argument.only.is_none();
    argument.kind != ValueKind::Amount && !value.passes()
        || has_no_lists && argument.kind != ValueKind::Text && is_destination(value) && !value.source().is_trusted()
}
