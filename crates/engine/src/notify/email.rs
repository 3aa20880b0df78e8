//! Sends a notice as plain-text email over SMTP.

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::extension::ClientId;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use secrecy::ExposeSecret;
use trainstop_core::policy::{Diagnostic, EmailFile, EnvVariable, KeyPath};
use url::{Host, Url};

use super::NoticeContent;
use crate::config::secrets::SecretReader;

type SmtpTransport = AsyncSmtpTransport<Tokio1Executor>;

/// An SMTP client with a fixed sender and recipients. It requires TLS unless the server is on this machine.
pub(super) struct Mailer {
    transport: SmtpTransport,
    envelope: MessageBuilder,
    domain: String,
}

impl Mailer {
    pub fn new(
        server: &Url,
        file: &EmailFile,
        key_path: &KeyPath,
        secrets: &SecretReader<'_>,
    ) -> Result<Self, Diagnostic> {
        let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
        let transport = match server.scheme() {
            "smtps" => SmtpTransport::relay(host),
            _ if is_local => Ok(SmtpTransport::builder_dangerous(host)),
            _ => SmtpTransport::starttls_relay(host),
        };
        let unusable = |why: String| {
            secrets.error_at(key_path, format!("mail cannot be set up: {why}"), "check `smtp`, `from` and `to`")
        };
        let mut transport = server
            .port()
            .into_iter()
            .fold(transport.map_err(|why| unusable(why.to_string()))?, |it, port| it.port(port));
        if let Some((username, password)) = file.username.clone().zip(file.password.as_ref()) {
            let username = secrets.value_of(&EnvVariable {
                name: String::new(),
                value: username,
                key_path: key_path.at("username"),
            })?;
            let password = secrets.fetch(password, &key_path.at("password"))?;
            transport = transport
                .credentials(Credentials::new(username.expose_secret().into(), password.expose_secret().into()));
        }
        let mailbox = |text: &String| text.parse::<Mailbox>().map_err(|why| unusable(format!("{text}: {why}")));
        let from = mailbox(&file.from)?;
        let (domain, envelope) =
            (from.email.domain().to_owned(), Message::builder().from(from).header(ContentType::TEXT_PLAIN));
        let envelope = file.to.iter().try_fold(envelope, |envelope, to| mailbox(to).map(|to| envelope.to(to)))?;
        Ok(Self { transport: transport.hello_name(hello_name(&domain)).build(), envelope, domain })
    }

    pub async fn send(&self, NoticeContent { id, subject, text, link, .. }: &NoticeContent) -> Result<(), String> {
        let message = self.envelope.clone().subject(subject).message_id(Some(format!("<{id}@{}>", self.domain)));
        let message = message
            .body(format!("{text}\n\n{link}\n\nThe link only shows the action. Sign in there to make a decision.\n"));
        // Only the status code is reported, because the server's own message could contain the password.
        let why = |error: lettre::transport::smtp::Error| {
            error.status().map_or(error.to_string(), |code| format!("the server answered {code}"))
        };
        self.transport.send(message.map_err(|error| error.to_string())?).await.map(drop).map_err(why)
    }
}

/// Returns the name with which the gate greets the server, which is the sender's domain in ASCII. Some relays, such as
/// Google's, refuse a client that greets them with a loopback address.
fn hello_name(domain: &str) -> ClientId {
    match Host::parse(domain) {
        Ok(Host::Domain(ascii)) => ClientId::Domain(ascii),
        Ok(Host::Ipv4(address)) => ClientId::Ipv4(address),
        Ok(Host::Ipv6(address)) => ClientId::Ipv6(address),
        // The domain is already an address in brackets, such as `[192.0.2.1]`.
        Err(_) => ClientId::Domain(domain.to_owned()),
    }
}
