//! Compiles the channels on which the gate sends notices: the entries under `notify`, and each host's `webhook`.

use serde_json::Value;
use url::Url;

use super::diagnostic::{Diagnostics, KeyPath};
use super::file::{EmailFile, NotifyFile, PolicyFile, SecretRef, WebhookFile};
use super::tool::validate_role;
use super::upstream::ServerAddress;
use crate::base::json::canonical_digest;
use crate::model::call::Call;
use crate::model::notice::NoticeTopic;
use crate::values::destination::{PathBase, ValueKind};

const MAX_CHANNELS: usize = 100;

/// A destination for notices, with the filter that says which notices it gets.
#[derive(Debug)]
pub struct NoticeChannel {
    /// The name of the channel's queue in the store. The id survives a reload as long as the channel's entry is
    /// unchanged or, for a host's webhook, the host keeps its name.
    pub id: String,
    /// The name that log messages use for the channel, such as `notify[0]`.
    pub name: String,
    pub method: DeliveryMethod,
    recipient: NoticeRecipient,
    pub key_path: KeyPath,
}

/// The way in which a channel delivers notices.
#[derive(Debug)]
pub enum DeliveryMethod {
    /// A webhook, with its address and signing key.
    Webhook(ServerAddress, SecretRef),
    /// A Slack incoming webhook, whose URL is a secret.
    Slack(SecretRef),
    /// Email, with the mail server's URL and the remaining settings.
    Email(Url, EmailFile),
    /// A notice on the desktop of the user who runs the gate.
    Desktop,
}

/// The people or the host that a channel's notices are for.
#[derive(Debug)]
enum NoticeRecipient {
    People { roles: Option<Vec<String>>, tenants: Option<Vec<String>> },
    Host(String),
}

impl NoticeChannel {
    /// Returns true if this channel should get a notice with this topic about this call.
    pub(crate) fn subscribes_to(&self, topic: NoticeTopic, call: &Call) -> bool {
        let fits = |list: &Option<Vec<String>>, one: &Option<String>| {
            list.as_ref().is_none_or(|list| one.as_ref().is_some_and(|one| list.contains(one)))
        };
        match &self.recipient {
            NoticeRecipient::Host(host) => topic == NoticeTopic::Decided && call.run.host.as_ref() == Some(host),
            NoticeRecipient::People { roles, tenants } => {
                topic != NoticeTopic::Decided && fits(roles, &call.reviewer_role) && fits(tenants, &call.run.tenant)
            }
        }
    }

    pub(super) fn secrets(&self) -> Vec<&SecretRef> {
        match &self.method {
            DeliveryMethod::Webhook(_, secret) | DeliveryMethod::Slack(secret) => vec![secret],
            DeliveryMethod::Email(_, email) => email.password.iter().collect(),
            DeliveryMethod::Desktop => Vec::new(),
        }
    }
}

pub(super) fn compile(file: &PolicyFile, written: &Value, diagnostics: &mut Diagnostics<'_>) -> Vec<NoticeChannel> {
    let mut channels = Vec::<NoticeChannel>::new();
    for (index, entry) in file.notify.iter().enumerate() {
        let key_path = KeyPath::section("notify").at(index);
        for (index, role) in entry.roles.iter().flatten().enumerate() {
            validate_role(role, &key_path.at("roles").at(index), file, diagnostics);
        }
        let id = canonical_digest(written.pointer(&format!("/notify/{index}")).unwrap_or(&Value::Null)).to_string();
        if index == MAX_CHANNELS || channels.iter().any(|other| other.id == id) {
            diagnostics.error(
                &key_path,
                format!("this channel is a repeat of an earlier one, or there are more than {MAX_CHANNELS} channels"),
                "remove it",
            );
        }
        let name = format!("notify[{index}]");
        let recipient = NoticeRecipient::People { roles: entry.roles.clone(), tenants: entry.tenants.clone() };
        channels.extend(compile_delivery_method(entry, &key_path, diagnostics).map(|method| NoticeChannel {
            id,
            name,
            method,
            recipient,
            key_path,
        }));
    }
    for (host, file) in file.hosts.iter().filter_map(|(name, host)| Some((name, host.webhook.as_ref()?))) {
        let key_path = KeyPath::section("hosts").at(host);
        let id = format!("host {host}");
        let recipient = NoticeRecipient::Host(host.clone());
        channels.extend(compile_webhook(file, &key_path, diagnostics).map(|method| NoticeChannel {
            name: id.clone(),
            id,
            method,
            recipient,
            key_path,
        }));
    }
    channels
}

fn compile_delivery_method(
    file: &NotifyFile,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<DeliveryMethod> {
    match (&file.webhook, &file.slack, &file.email, file.desktop) {
        (Some(file), None, None, false) => compile_webhook(file, key_path, diagnostics),
        (None, Some(url), None, false) => Some(DeliveryMethod::Slack(url.clone())),
        (None, None, None, true) => Some(DeliveryMethod::Desktop),
        (None, None, Some(file), false) => compile_email(file, &key_path.at("email"), diagnostics),
        _ => {
            diagnostics.error(
                key_path,
                "a channel is exactly one of `webhook`, `slack`, `email` and `desktop: true`",
                "give each its own list item, starting with `- `",
            );
            None
        }
    }
}

fn compile_webhook(
    file: &WebhookFile,
    key_path: &KeyPath,
    diagnostics: &mut Diagnostics<'_>,
) -> Option<DeliveryMethod> {
    Some(DeliveryMethod::Webhook(
        ServerAddress::compile(("url", &file.url), file.ca.as_ref(), &key_path.at("webhook"), diagnostics)?,
        file.secret.clone(),
    ))
}

fn compile_email(file: &EmailFile, key_path: &KeyPath, diagnostics: &mut Diagnostics<'_>) -> Option<DeliveryMethod> {
    let is_one_address =
        |text: &String| ValueKind::Email.canonical_spellings(&text.as_str().into(), &PathBase::empty()).len() == 1;
    for (key, is_right) in
        [("from", is_one_address(&file.from)), ("to", !file.to.is_empty() && file.to.iter().all(is_one_address))]
    {
        if !is_right {
            diagnostics.error(
                &key_path.at(key),
                format!("`{key}` needs whole addresses, with exactly one email address in each entry"),
                "write name@example.com",
            );
        }
    }
    if file.username.is_some() != file.password.is_some() {
        diagnostics.error(key_path, "`username` and `password` go together", "give both, or neither");
    }
    let is_a_server =
        |url: &Url| ["smtp", "smtps"].contains(&url.scheme()) && url.has_host() && !url.authority().contains('@');
    let server = Url::parse(&file.smtp).ok().filter(is_a_server);
    if server.is_none() {
        diagnostics.error(
            &key_path.at("smtp"),
            "this is not a mail server",
            "write smtps://host, or smtp://host:587, with no user name",
        );
    }
    Some(DeliveryMethod::Email(server?, file.clone()))
}
