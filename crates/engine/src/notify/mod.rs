//! Delivers notices by signed webhook, Slack or email, or on the desktop.

mod content;
mod desktop;
mod email;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::{RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::Sha256;
use trainstop_core::Policy;
use trainstop_core::policy::{DeliveryMethod, Diagnostic, NoticeChannel, ServerAddress};
use trainstop_mcp::transfer;
use url::Url;

pub(crate) use self::content::NoticeContent;
use crate::config::outbound;
use crate::config::secrets::SecretReader;

const TIMEOUT: Duration = Duration::from_secs(15);
/// The longest wait that a receiver can ask for with `Retry-After`.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
/// The shortest signing key that the Standard Webhooks specification allows.
const MIN_KEY_BYTES: usize = 24;

/// The reason why a notice could not be delivered.
pub(crate) struct DeliveryFailure {
    pub why: String,
    /// Whether the receiver is reachable and rejected only this notice, so that the next notice may still be delivered.
    pub is_notice_rejected: bool,
    /// How long the receiver has asked to be sent nothing at all.
    pub retry_after: Duration,
}

impl From<String> for DeliveryFailure {
    fn from(why: String) -> Self {
        Self { why, is_notice_rejected: false, retry_after: Duration::ZERO }
    }
}

/// Delivers notices to one of the policy's notification channels.
pub(crate) struct NoticeSender {
    pub name: String,
    transport: NoticeTransport,
}

enum NoticeTransport {
    Webhook(reqwest::Client, Url, Hmac<Sha256>),
    Slack(reqwest::Client, Url),
    Email(Box<email::Mailer>),
    Desktop(desktop::DesktopNotifier),
}

/// Builds a sender for each notification channel in the policy, keyed by the channel's id.
pub(crate) fn senders(secrets: &SecretReader<'_>) -> Result<HashMap<String, NoticeSender>, Diagnostic> {
    let sender = |channel: &NoticeChannel| {
        Ok((
            channel.id.clone(),
            NoticeSender { name: channel.name.clone(), transport: build_transport(channel, secrets)? },
        ))
    };
    secrets.policy.channels().iter().map(sender).collect()
}

/// Shows a text on the user's desktop, if the policy has that channel.
pub(crate) async fn show_on_desktop(policy: &Policy, subject: &str, text: &str) {
    if policy.channels().iter().any(|channel| matches!(channel.method, DeliveryMethod::Desktop)) {
        desktop::DesktopNotifier::find(policy).show(subject, text).await;
    }
}

impl NoticeSender {
    /// Makes one attempt to deliver a notice. The error message is meant for the operator, and contains no secret.
    pub async fn send(&self, content: &NoticeContent) -> Result<(), DeliveryFailure> {
        let sending = async {
            match &self.transport {
                NoticeTransport::Webhook(client, url, key) => {
                    let (body, time) = (content.payload.to_string(), trainstop_store::now().millis() / 1000);
                    let signature =
                        key.clone().chain_update(format!("{}.{time}.{body}", content.id)).finalize().into_bytes();
                    let signed =
                        client.post(url.clone()).header("webhook-id", &content.id).header("webhook-timestamp", time);
                    post(signed.header("webhook-signature", format!("v1,{}", STANDARD.encode(signature))), body).await
                }
                NoticeTransport::Slack(client, url) => {
                    post(client.post(url.clone()), slack_message(content).to_string()).await
                }
                NoticeTransport::Email(mailer) => Ok(mailer.send(content).await?),
                NoticeTransport::Desktop(notifier) => {
                    notifier.show(&content.subject, &format!("{}\n{}", content.text, content.link)).await;
                    Ok(())
                }
            }
        };
        tokio::time::timeout(TIMEOUT, sending).await.map_err(|_| "it did not answer in time".to_owned())?
    }
}

/// Reads and validates a channel's secrets, and builds the client that delivers to the channel.
fn build_transport(
    NoticeChannel { method: medium, key_path: place, .. }: &NoticeChannel,
    secrets: &SecretReader<'_>,
) -> Result<NoticeTransport, Diagnostic> {
    Ok(match medium {
        DeliveryMethod::Webhook(address, secret) => {
            let place = place.at("webhook").at("secret");
            let key = STANDARD.decode(secrets.fetch(secret, &place)?.expose_secret().trim_start_matches("whsec_")).ok();
            let key = key.filter(|key| key.len() >= MIN_KEY_BYTES).and_then(|key| Hmac::new_from_slice(&key).ok());
            let hint = "make one with `echo whsec_$(openssl rand -base64 32)`";
            let key = key.ok_or_else(|| {
                secrets.error_at(
                    &place,
                    format!("a webhook's secret is at least {MIN_KEY_BYTES} bytes in base64"),
                    hint,
                )
            })?;
            NoticeTransport::Webhook(outbound::client(secrets.policy, address)?.0, address.url.clone(), key)
        }
        DeliveryMethod::Slack(secret) => {
            let place = place.at("slack");
            let url = Url::parse(secrets.fetch(secret, &place)?.expose_secret())
                .ok()
                .filter(|url| url.scheme().starts_with("http"));
            let url = url.ok_or_else(|| {
                secrets.error_at(&place, "this secret is not a URL", "give the incoming webhook's whole URL")
            })?;
            NoticeTransport::Slack(
                outbound::client(secrets.policy, &ServerAddress { url: url.clone(), ca: None, key_path: place })?.0,
                url,
            )
        }
        DeliveryMethod::Desktop => NoticeTransport::Desktop(desktop::DesktopNotifier::find(secrets.policy)),
        DeliveryMethod::Email(server, file) => {
            NoticeTransport::Email(email::Mailer::new(server, file, &place.at("email"), secrets)?.into())
        }
    })
}

/// Builds the JSON of a Slack message. The fallback text is escaped too, because Slack treats `&`, `<` and `>` as
/// markup even in the text of a notification.
fn slack_message(NoticeContent { subject, text, link, .. }: &NoticeContent) -> Value {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let plain = |text: &str| json!({ "type": "plain_text", "text": text, "emoji": false });
    let blocks = json!([
        { "type": "header", "text": plain(subject) },
        { "type": "section", "text": plain(text) },
        { "type": "section", "text": { "type": "mrkdwn", "text": format!("<{}|Review it in trainstop>", escaped(link)), "verbatim": true } },
    ]);
    json!({ "text": escaped(subject), "blocks": blocks, "unfurl_links": false })
}

async fn post(request: RequestBuilder, body: String) -> Result<(), DeliveryFailure> {
    let response = request.header(CONTENT_TYPE, "application/json").body(body).send().await.map_err(transfer::cause)?;
    let (status, retry_after) = (response.status(), requested_wait(response.headers()).unwrap_or_default());
    let is_about_the_notice =
        status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS && retry_after.is_zero();
    let failure = DeliveryFailure {
        why: format!("it answered HTTP {}", status.as_u16()),
        is_notice_rejected: is_about_the_notice,
        retry_after,
    };
    if status.is_success() { Ok(()) } else { Err(failure) }
}

/// Reads `Retry-After`, which holds either a number of seconds or a date.
fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}
