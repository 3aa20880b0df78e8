//! Tests the POSTs that are reads, and the GETs that are not.

use super::*;

const FETCH: (&str, &str) = ("content-type", "application/x-git-upload-pack-request");
const UPLOAD_PACK: &str = "POST /team/app.git/git-upload-pack";

/// Frames each line as a packet. `0000` and `0001` stay as they are, and `ID` becomes an object's id.
fn packets(lines: &[&str]) -> String {
    let packet = |line: &&str| match line.replace("ID", &"ab".repeat(20)) {
        marker if marker.starts_with("000") => marker,
        line => format!("{:04x}{line}", line.len() + 4),
    };
    lines.iter().map(packet).collect()
}

#[test]
fn a_fetch_is_a_read_in_each_version_of_gits_protocol() {
    let first = "want ID multi_ack_detailed no-done side-band-64k ofs-delta deepen-since agent=git/2.47.3\n";
    let requests: [&[&str]; 9] = [
        &["0000"],
        &[first, "want ID\n", "0000", "done\n"],
        &[first, "shallow ID", "deepen 1", "filter blob:none", "0000"],
        &["want ID side-band \n", "deepen-not v2", "0000", "have ID\n", "have ID\n", "0000"],
        &[
            "command=ls-refs\n",
            "agent=git/2.47.3",
            "object-format=sha1",
            "0001",
            "peel\n",
            "ref-prefix refs/é+1\n",
            "0000",
        ],
        &["command=ls-refs", "0000"],
        &["command=fetch", "0001", "thin-pack", "deepen-since 978362301", "want ID\n", "have ID\n", "done\n", "0000"],
        &["command=object-info", "0001", "size", "oid ID", "0000"],
        &["command=bundle-uri", "agent=git/2.47.3", "0001", "0000"],
    ];
    let sandbox = Sandbox::with_tools(&[]);
    for lines in requests {
        assert_eq!(sandbox.outcome(UPLOAD_PACK, &[FETCH], packets(lines)), READ, "{lines:?}");
    }
}

#[test]
fn a_post_that_is_more_or_less_than_a_fetch_is_a_write() {
    let fetch = packets(&["want ID\n", "0000", "done\n"]);
    let bodies = [
        String::new(),
        r#"{"content":"YQ==","message":"a"}"#.to_owned(),
        format!("{fetch}&title=a"),
        format!("{fetch}0000"),
        fetch.replacen("0032", "+032", 1),
        fetch.replacen("0032", "0033", 1),
        packets(&["want ID\n"]),
        packets(&["want main\n", "0000"]),
        packets(&["want ID &title=a", "0000"]),
        packets(&["ID ID refs/heads/main", "0000"]),
        packets(&["command=push", "0000"]),
        packets(&["command=fetch", "server-option=anything", "0001", "want ID", "0000"]),
        packets(&["command=fetch", "0001", "want ID", "0000", "command=fetch", "0000"]),
        packets(&["command=fetch", "0001", "want ID", "0002", "0000"]),
        packets(&["command=ls-refs", "0001", "ref-prefix a\nb", "0000"]),
        packets(&["command=ls-refs", "0001", r#"ref-prefix {"title":"a"}"#, "0000"]),
    ];
    let sandbox = Sandbox::with_tools(&[]);
    for body in bodies {
        assert_eq!(sandbox.outcome(UPLOAD_PACK, &[FETCH], &body), WRITE, "{body}");
    }
    assert_eq!(sandbox.outcome(UPLOAD_PACK, &[FORM], &fetch), WRITE);
    for line in [&format!("{UPLOAD_PACK}?content=a"), "PUT /app.git/git-upload-pack", "POST /app.git/git-upload-pack/a"]
    {
        assert_eq!(sandbox.outcome(line, &[FETCH], &fetch), WRITE, "{line}");
    }
}

#[test]
fn an_audit_is_a_read_only_at_its_exact_path_and_with_json() {
    let (bulk, body) = ("/-/npm/v1/security/advisories/bulk", r#"{"left-pad":["1.0.0"],"@a/b":["2.0.0-rc.1+c"]}"#);
    let tree = r#"{"name":"app","requires":{"left-pad":"^1"},"metadata":{"platform":"linux"}}"#;
    for proxy in ["", "registry: npm"] {
        let sandbox = Sandbox::with(&forge_policy("", proxy, &[]));
        for (path, body) in
            [(bulk, body), ("/-/npm/v1/security/audits", tree), ("/-/npm/v1/security/audits/quick", tree)]
        {
            assert_eq!(sandbox.outcome(&format!("POST {path}"), &[JSON], body), READ, "{path}");
        }
        for line in
            [format!("PUT {bulk}"), format!("POST /files{bulk}"), format!("POST {bulk}?a"), format!("POST {bulk}/a")]
        {
            assert_eq!(sandbox.outcome(&line, &[JSON], body), WRITE, "{line}");
        }
        assert_eq!(sandbox.outcome(&format!("POST {bulk}"), &[JSON], "a=b"), WRITE);
    }
}

#[test]
fn other_json_at_the_path_of_an_audit_is_a_read_only_on_npms_kind_of_registry() {
    for (proxy, outcome) in [("registry: npm", READ), ("", WRITE), ("registry: cargo", WRITE)] {
        let sandbox = Sandbox::with(&forge_policy("", proxy, &[]));
        for line in ["POST /-/npm/v1/security/advisories/bulk", "POST /-/npm/v1/security/audits"] {
            for body in [r#"{"anything":"at all"}"#, r#"{"requires":{},"text":["at all"]}"#] {
                assert_eq!(sandbox.outcome(line, &[JSON], body), outcome, "{proxy} {line} {body}");
            }
        }
    }
}

#[test]
fn git_lfs_reads_when_it_asks_for_downloads_or_locks() {
    let (sandbox, lfs) = (Sandbox::with_tools(&[]), ("content-type", "application/vnd.git-lfs+json; charset=utf-8"));
    let (batch, locks) = ("POST /app.git/info/lfs/objects/batch", "POST /app.git/info/lfs/locks/verify");
    let download = r#"{"operation":"download","objects":[{"oid":"ab","size":1}],"ref":{"name":"main"}}"#;
    assert_eq!([sandbox.outcome(batch, &[lfs], download), sandbox.outcome(locks, &[lfs], r#"{"ref":{}}"#)], [READ; 2]);
    for (line, header, body) in [
        (batch, lfs, r#"{"operation":"upload","objects":[]}"#),
        (batch, lfs, r#"{"operation":"download","Operation":"upload"}"#),
        (batch, FORM, download),
        (locks, lfs, r#"{"path":"a"}"#),
        ("POST /app.git/info/lfs/locks", lfs, "{}"),
    ] {
        assert_eq!(sandbox.outcome(line, &[header], body), WRITE, "{line} {body}");
    }
}

#[test]
fn a_get_that_asks_for_a_token_is_a_write_where_the_gate_adds_a_credential() {
    let targets = [
        "/token",
        "/v2/token?scope=repository:app:push",
        "/login/oauth/access_token",
        "/login/oauth/authorize?client_id=a",
        "/jwt/auth?service=container_registry",
        "/api/v1/repos/team/app/actions/runners/registration-token",
        "/api/v1/repos/team/raw/actions/runners/registration-token",
        "/api/v1/user/actions/runners/Registration-Token.json/",
        "/session%2Ftoken;a",
        "/v1/accounts/a:generateAccessToken",
        "/api/packages/team/conan/v2/users/authenticate",
        "/sso?response_type=id_token",
        "/?Action=GetSessionToken",
        "/graphql/token?query={a}",
        "/token/refresh",
        "/settings/tokens/new",
        "/api/token_refresh",
        "/auth/refresh",
        "/cgi-bin/gettoken",
        "/oauth2token",
    ];
    let policy = forge_policy("", "", &[]);
    let (sandbox, without_credential) =
        (Sandbox::with(&policy), Sandbox::with(&policy.replace("credential: key,", "")));
    for target in targets {
        assert_eq!([sandbox.get(target), without_credential.get(target)], [WRITE, READ], "{target}");
    }
}

#[test]
fn a_file_a_branch_or_a_package_named_token_is_still_read() {
    let targets = [
        "/repos/team/token",
        "/repos/team/app/contents/src/token",
        "/api/v1/repos/team/app/branches/fix-token",
        "/api/v4/projects/team%2Fapp/repository/files/oauth%2Fauthorize",
        "/team/app/raw/branch/main/token",
        "/group/team/app/-/blob/main/token",
        "/team/token/info/refs?service=git-upload-pack",
        "/assets/token.js",
        "/search?q=token",
        "/user/tokens",
        "/jsonwebtoken",
        "/search/jwt",
        "/issues/new",
    ];
    let sandbox = Sandbox::with_tools(&[]);
    for target in targets {
        assert_eq!(sandbox.get(target), READ, "{target}");
    }
    let npm = Sandbox::with(&forge_policy("", "registry: npm", &[]));
    assert_eq!(["/token", "/jsonwebtoken", "/@octokit%2fauth-token"].map(|target| npm.get(target)), [READ; 3]);
    assert_eq!(npm.get("/-/v1/login/token"), WRITE);
}
