//! Tests the sandbox's side of the proxy: how programs reach it, and what they see when something goes wrong. The tests
//! need bubblewrap, bash, curl and git.
//!
//! Names under `.invalid` stand for hosts on the internet. The policy denies every request to them, so none is looked up.

use crate::rig::*;

const POLICY: &str = r#"
credentials:
  key: { static: { file: api.key } }
upstreams:
  api: { http: { base_url: "$API" }, credential: key, proxy: { env: [API_TOKEN] } }
  forge: { http: { base_url: "https://forge.invalid" }, proxy: { reads: deny, writes: deny } }
  forge_api: { http: { base_url: "https://forge.invalid/api/v1" }, proxy: { reads: deny, writes: deny } }
"#;

/// A running gate with the proxied upstream `api`. Scripts find that upstream's URL in `$API`, and its port in `$PORT`.
struct ProxyFixture {
    api: HttpMock,
    gate: Gate,
}

impl ProxyFixture {
    /// Starts the gate, with `rules` as the `sandbox` settings of the agent, which never waits for a person.
    fn new(rules: &str) -> Self {
        let (api, gate) = (HttpMock::new(), Gate::without_policy());
        let rules = rules.replace("$API", &api.address.to_string());
        gate.write_policy(&api.policy(POLICY).replace("  hasty: {", &format!("  hasty: {{ sandbox: {{ {rules} }},")));
        gate.write("api.key", "PRIVATE-key");
        ["home/notes", "work/readme"].iter().for_each(|name| gate.write(name, ""));
        gate.serve();
        Self { api, gate }
    }

    fn bash(&self, script: &str) -> Command {
        let script = format!("API={} PORT={}\n{script}", self.api.url(), self.api.address.port());
        let command = self.gate.cli(&["sandbox", "--", "bash", "-c", &script]).by("hasty");
        let command = command.env("TRAINSTOP_CONFIG", &self.absolute("trainstop.yaml"));
        command.env("HOME", &self.absolute("home")).in_folder(&self.gate.path("work"))
    }

    fn absolute(&self, name: &str) -> String {
        self.gate.path(name).display().to_string()
    }

    /// Returns the tool and the status of each action on the record, sorted.
    fn actions(&self) -> Vec<String> {
        let listed = self.gate.by("root").get("/v1/actions");
        let pairs = column(&listed["items"], "tool").into_iter().zip(column(&listed["items"], "status"));
        let mut actions = Vec::from_iter(pairs.map(|(tool, status)| format!("{tool} {status}")));
        actions.sort();
        actions
    }
}

#[test]
fn an_upstream_is_inspected_by_every_way_to_it_even_if_it_is_a_listed_host() {
    let site = ProxyFixture::new(r#"hosts: ["$API"]"#);
    let script = r#"for way in "" --proxytunnel "--noproxy 127.0.0.1" --http1.0; do
        curl -fsS $way -H "authorization: Bearer $API_TOKEN" $API/a%2Fb?q=1; done"#;
    assert_eq!(site.bash(script).succeeds().stdout, r#"{"ok":true}"#.repeat(4));
    assert_eq!(site.api.lines(), ["GET /a%2Fb?q=1"; 4]);
    assert_eq!(site.api.header("authorization"), ["Bearer PRIVATE-key"; 4]);
    eventually("the reads are on the record", || site.actions() == ["api_read completed"; 4]);
}

#[test]
fn a_connection_serves_several_requests_and_a_head_has_no_body() {
    let site = ProxyFixture::new("");
    site.api.on("file", |request| {
        let body = if request.line.starts_with("HEAD") { "" } else { "hello" };
        Reply::Raw(format!("HTTP/1.1 200 OK\r\ncontent-type: application/zip\r\ncontent-length: 5\r\n\r\n{body}"))
    });
    let script = "show='%{http_code} %{num_connects},'
        curl -sS -I -o head -w $'%{http_code} %{num_connects},' $API/file --next -w \"$show\" $API/file $API/file";
    assert_eq!(site.bash(script).succeeds().stdout, "200 1,hello200 0,hello200 0,");
    assert_eq!(site.api.lines(), ["HEAD /file", "GET /file", "GET /file"]);
    assert_contains(&site.gate.read("work/head"), "content-length: 5");
}

#[test]
fn a_host_is_refused_in_words_inside_tls_that_programs_trust() {
    let site = ProxyFixture::new("");
    for reach in ["https://other.invalid", "https://[2001:db8::1]:8443", "--noproxy '*' https://forge.invalid"] {
        let output = site.bash(&format!("curl -sSi --suppress-connect-headers {reach}/path")).succeeds();
        assert!(output.stdout.starts_with("HTTP/1.1 403 Refused by trainstop. "), "{output:?}");
        assert_contains(&output.stdout, r#""status":"denied""#);
        assert_eq!(output.stderr.matches("the gate stopped a request to ").count(), 1, "{output:?}");
    }
    // The system's own file of roots has the authority too, for a program that reads no variable.
    let script = "env -i https_proxy=$https_proxy curl -sS https://other.invalid";
    assert_contains(&site.bash(script).succeeds().stdout, r#""status":"denied""#);
}

#[test]
fn a_held_request_is_logged_once_and_is_sent_whole_when_it_is_approved() {
    let site = ProxyFixture::new("");
    let write = "curl -sSv -H 'expect: 100-continue' -H 'transfer-encoding: chunked' -d text=hello $API/notes 2>&1";
    let output = site.bash(&format!("{write}; {write}")).succeeds();
    assert_eq!(output.stdout.matches("< HTTP/1.1 100 Continue").count(), 2, "{output:?}");
    assert_eq!(output.stdout.matches(r#""status":"waiting_approval""#).count(), 2, "{output:?}");
    assert_eq!(output.stderr.matches("the gate stopped a request").count(), 1, "{output:?}");
    site.gate.by("ana").approve(&site.gate.by("ana").await_action("waiting_approval"));
    assert_contains(&site.bash(write).succeeds().stdout, r#"{"ok":true}"#);
    assert_eq!(Vec::from_iter(site.api.requests().into_iter().map(|request| request.body)), ["text=hello"]);
}

#[test]
fn a_program_that_reads_nothing_until_it_has_sent_everything_sees_its_refusal() {
    let site = ProxyFixture::new("");
    let script = r#"exec 3<>/dev/tcp/127.0.0.1/$PORT
        printf 'PUT /big HTTP/1.1\r\nhost: other.invalid\r\nconnection: close\r\ncontent-length: 50000000\r\n\r\n' >&3
        head -c 50000000 /dev/zero >&3 && cat <&3"#;
    assert_contains(&site.bash(script).succeeds().stdout, r#""status":"denied""#);
    assert_eq!(site.api.connections(), 0);
}

#[test]
fn an_unusable_request_is_recorded_and_refused_in_words_and_ends_its_connection() {
    let site = ProxyFixture::new("");
    let post = |rest: &str| format!("POST / HTTP/1.1\r\nhost: {}\r\n{rest}", site.api.address);
    let chunked = |body: &str| post(&format!("transfer-encoding: chunked\r\n\r\n{body}"));
    let cases = [
        (post("content-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n"), "both Content-Length and"),
        (post("content-length: 0\r\ncontent-length: 0\r\n\r\n"), "more than one Content-Length"),
        (post("content-length: +0\r\n\r\n"), "is not a number"),
        (post("transfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n"), "other than chunked"),
        (post("a: b\r\n c\r\n\r\n"), "folded"),
        (post(&format!("a: {}\r\n\r\n", "b".repeat(30_000))), "larger than 24 KiB"),
        (post(&format!("{}\r\n", "a: b\r\n".repeat(80))), "more than 80 headers"),
        (chunked("2\r\nhi\r\n\r\n\r\n"), "a chunk of its body"),
        (chunked("1\r\nhi\r\n0\r\n\r\n"), "a chunk of its body"),
        (chunked("0\r\nlate: header\r\n\r\n"), "headers after its body"),
        ("GET http://other.invalid/ HTTP/1.1\r\n\r\n".to_owned(), "another origin"),
        ("CONNECT other.invalid:443 HTTP/1.1\r\n\r\n".to_owned(), "inside a tunnel"),
        ("SSH-2.0-OpenSSH_9.2\r\n".to_owned(), "not an HTTP/1.1 request"),
    ];
    for (number, (request, _)) in cases.iter().enumerate() {
        let smuggled = format!("GET /smuggled HTTP/1.1\r\nhost: {}\r\n\r\n", site.api.address);
        site.gate.write(&format!("work/{number}.request"), &format!("{request}{smuggled}"));
    }
    let script =
        "for file in *.request; do exec 3<>/dev/tcp/127.0.0.1/$PORT; cat $file >&3; cat <&3 > $file.answer; done";
    site.bash(script).succeeds();
    for (number, (_, words)) in cases.iter().enumerate() {
        let answer = site.gate.read(&format!("work/{number}.request.answer"));
        let refusal: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
        site.gate
            .by("root")
            .get(&format!("/v1/actions/{}", text(&refusal["id"])))
            .is("denied", text(&refusal["reason"]));
        assert!(answer.starts_with("HTTP/1.1 403 Refused by trainstop") && answer.contains(words), "{words}: {answer}");
    }
    assert_eq!(site.api.connections(), 0);
}

#[test]
fn a_handshake_that_names_another_host_than_its_tunnel_is_refused_in_words() {
    let site = ProxyFixture::new("");
    let script =
        "curl -sS --connect-to other.invalid:443:forge.invalid:443 -H 'host: forge.invalid' https://other.invalid";
    assert_contains(&site.bash(script).succeeds().stdout, "its TLS handshake names another host");
    assert_eq!(site.actions().len(), 1);
}

#[test]
fn a_response_that_is_cut_short_looks_cut_short() {
    let site = ProxyFixture::new("");
    let cut = |rest: &str| [Reply::RawThenClose(format!("HTTP/1.1 200 OK\r\ncontent-type: application/zip\r\n{rest}"))];
    site.api.replies("counted", &cut("content-length: 100\r\n\r\nhello"));
    site.api.replies("chunked", &cut("transfer-encoding: chunked\r\n\r\n5\r\nhello\r\n"));
    let script = "for version in --http1.1 --http1.0; do for path in counted chunked whole; do
        curl -fs -o answer $version $API/$path && echo $path; done; done";
    assert_eq!(site.bash(script).succeeds().stdout, "whole\nwhole\n");
    assert_eq!(site.api.lines().len(), 6);
}

#[test]
fn a_program_that_hangs_up_ends_the_request_to_the_server() {
    let (site, server) = (ProxyFixture::new(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", server.local_addr().unwrap());
    site.gate.reload(&site.gate.read("trainstop.yaml").replace(&site.api.url(), &url));
    std::thread::scope(|scope| {
        // The sandbox outlives the program, so that its own end is not what closes the connection.
        let script = format!("curl -sN {url} > seen & until [ -s seen ]; do sleep 0.05; done; kill $!");
        let site = &site;
        scope.spawn(move || site.bash(&format!("{script}; until [ -e ended ]; do sleep 0.05; done")).succeeds());
        let (mut socket, _) = server.accept().unwrap();
        let start = "HTTP/1.1 200 OK\r\ncontent-type: application/zip\r\ncontent-length: 99999\r\n\r\n";
        assert!(socket.peek(&mut [0]).unwrap() > 0);
        std::io::Write::write_all(&mut socket, format!("{start}{}", "x".repeat(9999)).as_bytes()).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(45))).unwrap();
        let closed = std::io::copy(&mut socket, &mut std::io::sink());
        site.gate.write("work/ended", "");
        assert!(closed.is_ok(), "{closed:?}");
    });
}

#[test]
fn a_listed_host_is_recorded_first_and_a_gate_that_is_down_is_named() {
    let listed = HttpMock::new();
    let site = ProxyFixture::new(&format!(r#"hosts: ["{}"]"#, listed.address));
    let script = format!(
        "reach() {{ curl -sS {0}/plain; curl -sS --proxytunnel {0}/tunnel; }}
        reach; touch reached; until [ -e stopped ]; do sleep 0.05; done
        reach; curl -sS $API; git ls-remote $API/app.git 2>&1; true",
        listed.url()
    );
    let output = std::thread::scope(|scope| {
        let running = scope.spawn(|| site.bash(&script).succeeds());
        eventually("the host has been reached", || site.gate.path("work/reached").exists());
        site.gate.stop();
        site.gate.write("work/stopped", "");
        running.join().unwrap()
    });
    assert_eq!(listed.lines(), ["GET /plain", "GET /tunnel"]);
    assert_contains(&output.stdout, r#"{"message":"trainstop's gate cannot be reached"#);
    assert_contains(&output.stdout, "remote: trainstop's gate cannot be reached");
    site.gate.serve();
    assert_eq!(site.actions(), ["sandbox_tunnel completed"; 2]);
}

#[test]
fn the_command_inherits_no_descriptor_and_no_capability() {
    let script = "ls /proc/self/fd; grep ^Cap /proc/self/status | cut -f2 | sort -u";
    let site = ProxyFixture::new("");
    // This program stands for a shell that has left a folder open, through which the command could leave the sandbox.
    site.gate.write_script("bwrap", &format!(r#"exec bwrap "$@" 7<{}"#, site.absolute("home")));
    let output = site.bash(script).env("TRAINSTOP_BUBBLEWRAP", &site.absolute("bwrap")).succeeds();
    // Descriptor 3 is the folder that `ls` is reading.
    assert_eq!(output.stdout, "0\n1\n2\n3\n0000000000000000\n");
}

#[test]
fn the_bundle_has_the_users_own_roots_and_no_key() {
    let site = ProxyFixture::new("env: { PIP_CERT: mine, API_TOKEN: also-mine }");
    let pem = |kind: &str, body: &str| format!("-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n");
    site.gate.write("own.pem", &(pem("PRIVATE KEY", "c2VjcmV0") + &pem("CERTIFICATE", "b3duIHJvb3Qh")));
    let script =
        "echo $PIP_CERT $API_TOKEN; grep -c ^b3duIHJvb3Qh$ $SSL_CERT_FILE; grep -rl 'PRIVATE KEY' /run/trainstop/files";
    let output = site.bash(script).env("SSL_CERT_FILE", &site.absolute("own.pem")).run();
    assert_eq!(output.stdout, "mine also-mine\n1\n");
}

#[test]
fn git_has_the_users_identity_and_reaches_ssh_remotes_through_the_proxy() {
    let site = ProxyFixture::new("");
    let config = "[user]\nname = \"Ana \\\"A\\\" #1\"\nemail = ana@example.com\n[alias]\nprivate = log\n";
    site.gate.write("home/.gitconfig", config);
    let script = "git init -q; commit() { git commit -q --allow-empty -m one; git log -1 --format='%an <%ae>'; }
        commit; git config user.email own@example.com; commit; git config alias.private
        git config --global user.name Other; git ls-remote --get-url git@forge.invalid:team/app.git";
    let expected =
        "Ana \"A\" #1 <ana@example.com>\nAna \"A\" #1 <own@example.com>\nhttps://forge.invalid/team/app.git\n";
    assert_eq!(site.bash(script).succeeds().stdout, expected);
    assert_eq!(site.gate.read("home/.gitconfig"), config);
}
