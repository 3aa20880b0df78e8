//! Recognizes the body of git's request to `git-upload-pack`, with which it lists refs and fetches objects.
//!
//! The path alone does not show that a POST is a fetch, because many APIs have routes that end in a name of the
//! caller's choice. So the body must be nothing but packets that `gitprotocol-pack(5)` or `gitprotocol-v2(5)` define.

/// The length of the longest packet, including the four digits that give its length.
const MAX_PACKET_BYTES: usize = 65_520;

/// One packet of git's `pkt-line` framing.
#[derive(Clone, Copy, PartialEq)]
enum FetchPacket<'a> {
    Flush,
    Delimiter,
    /// A line of text, without the line break at its end.
    Line(&'a str),
}

/// Returns whether `body` is one request of git's upload-pack protocol, in version 0, 1 or 2, and nothing else.
pub fn is_fetch_request(body: &str) -> bool {
    match packets(body).filter(|_| !could_be_a_form(body)).as_deref() {
        // Git sends a lone flush to test its credentials before a large request.
        Some([FetchPacket::Flush]) => true,
        Some([FetchPacket::Line(first), rest @ ..]) => match first.strip_prefix("command=") {
            Some(command) => is_command(command, rest),
            None => is_first_want(first) && is_negotiation(rest),
        },
        _ => false,
    }
}

fn packets(mut body: &str) -> Option<Vec<FetchPacket<'_>>> {
    let mut packets = Vec::new();
    while !body.is_empty() {
        let digits = body.get(..4).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        let (packet, length) = match usize::from_str_radix(digits, 16).ok()? {
            0 => (FetchPacket::Flush, 4),
            1 => (FetchPacket::Delimiter, 4),
            length @ 5..=MAX_PACKET_BYTES => {
                let line = body.get(4..length)?;
                let line = line.strip_suffix('\n').unwrap_or(line);
                if line.contains(char::is_control) {
                    return None;
                }
                (FetchPacket::Line(line), length)
            }
            _ => return None,
        };
        packets.push(packet);
        body = body.get(length..)?;
    }
    Some(packets)
}

/// Returns whether a server that reads the body as a form would find a field in it. A ref may be named `a&b=c`.
fn could_be_a_form(body: &str) -> bool {
    body.split_once(['&', ';']).is_some_and(|(_, rest)| rest.contains('='))
}

/// Checks a request of version 2, which has capabilities, then a delimiter and arguments, and then a flush.
fn is_command(command: &str, packets: &[FetchPacket<'_>]) -> bool {
    let is_argument = match command {
        "ls-refs" => is_ls_refs_argument,
        "fetch" => is_fetch_argument,
        "object-info" => |line: &str| line == "size" || line.strip_prefix("oid ").is_some_and(is_object_id),
        "bundle-uri" => |_: &str| false,
        _ => return false,
    };
    let Some((FetchPacket::Flush, packets)) = packets.split_last() else { return false };
    let mut sections = packets.splitn(2, |packet| *packet == FetchPacket::Delimiter);
    all_lines(sections.next().unwrap_or_default(), is_command_capability)
        && all_lines(sections.next().unwrap_or_default(), is_argument)
}

/// Checks what follows the first line in versions 0 and 1: more wants and their limits, a flush, and then the objects
/// that the client has.
fn is_negotiation(packets: &[FetchPacket<'_>]) -> bool {
    let packets = packets.strip_suffix(&[FetchPacket::Line("done")]).unwrap_or(packets);
    let mut sections = packets.split(|packet| *packet == FetchPacket::Flush);
    packets.contains(&FetchPacket::Flush)
        && all_lines(sections.next().unwrap_or_default(), is_want_or_limit)
        && sections.all(|section| all_lines(section, is_have))
}

fn all_lines(packets: &[FetchPacket<'_>], is_known: fn(&str) -> bool) -> bool {
    packets.iter().all(|packet| matches!(packet, FetchPacket::Line(line) if is_known(line)))
}

/// Checks the first line in versions 0 and 1, which also lists the client's capabilities.
fn is_first_want(line: &str) -> bool {
    let mut words = line.split(' ');
    words.next() == Some("want") && words.next().is_some_and(is_object_id) && words.all(is_token)
}

/// Checks a capability of version 2. `server-option` is left out, because the server may do anything with its text.
fn is_command_capability(line: &str) -> bool {
    let known = ["agent", "object-format", "session-id", "promisor-remote"];
    line.split_once('=').is_some_and(|(name, value)| known.contains(&name) && value.split(' ').all(is_token))
}

fn is_ls_refs_argument(line: &str) -> bool {
    ["peel", "symrefs", "unborn"].contains(&line) || line.strip_prefix("ref-prefix ").is_some_and(is_token)
}

fn is_fetch_argument(line: &str) -> bool {
    const FLAGS: [&str; 8] = [
        "done",
        "thin-pack",
        "no-progress",
        "include-tag",
        "ofs-delta",
        "deepen-relative",
        "sideband-all",
        "wait-for-done",
    ];
    match line.split_once(' ') {
        None => FLAGS.contains(&line),
        Some(("want-ref" | "packfile-uris", value)) => is_token(value),
        Some(_) => is_want_or_limit(line) || is_have(line),
    }
}

fn is_want_or_limit(line: &str) -> bool {
    match line.split_once(' ') {
        Some(("want" | "shallow", id)) => is_object_id(id),
        Some(("deepen" | "deepen-since", number)) => number.parse::<u64>().is_ok(),
        Some(("deepen-not" | "filter", value)) => is_token(value),
        _ => false,
    }
}

fn is_have(line: &str) -> bool {
    line.strip_prefix("have ").is_some_and(is_object_id)
}

/// Returns whether `text` is a SHA-1 or SHA-256 id.
fn is_object_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns whether `text` could be a ref, a filter or a capability. It must not be able to hold JSON or XML, which a
/// forgiving server might look for in the body.
fn is_token(text: &str) -> bool {
    !text.contains([' ', '"', '<', '\\'])
}
