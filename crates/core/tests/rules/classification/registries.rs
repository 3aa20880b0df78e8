//! Tests that a package registry passes the reads of an install, and holds any other.

use trainstop_core::decide::Ballot;
use trainstop_core::model::approval::Choice;
use trainstop_core::model::remembered::RememberTerm;

use super::*;

const UNUSUAL: &str = "forge_read waiting_approval/approval_required";

/// Asserts the verdicts on two lists of targets, each separated by white space.
#[track_caller]
fn assert_reads(registry: &str, base_path: &str, passing: &str, held: &str) {
    let sandbox = Sandbox::with(&forge_policy(base_path, &format!("registry: {registry}"), &[]));
    for (targets, expected) in [(passing, READ), (held, UNUSUAL)] {
        for target in targets.split_whitespace() {
            assert_eq!(sandbox.get(&format!("{base_path}{target}")), expected, "{target}");
        }
    }
}

#[test]
fn npm_passes_packages_and_their_tarballs() {
    let passing = "/left-pad /JSONStream?write=true /left-pad/latest /@my%2flib.js /@my/lib.js /%40my%2Flib.js/1.0.0 \
        /left-pad/-/left-pad-1.0.0-rc.1.tgz /@my/lib.js/-/lib.js-1.0.0.tgz /@my%2flib.js/-/lib.js-1.0.0.tgz \
        /@my/lib/-/@my/lib-1.0.0.tgz /lib/-/1.0.0/lib-1.0.0.tgz /download/@my/lib/1.0.0/ab12 /-/ping /-/npm/v1/keys \
        /-/package/@my%2flib.js/dist-tags /-/npm/v1/attestations/@my%2flib@1.0.0";
    let long = format!("/{}", "a".repeat(256));
    let held =
        format!("/left-pad?note=a /a/b/c /a%20b /a%2Fb%2Fc /lib/-/notes.txt /-/v1/search?text=a /-/npm/v1/user {long}");
    assert_reads("npm", "", passing, &held);
    assert_reads("npm", "/api/packages/team/npm", passing, &held);
}

#[test]
fn pypi_passes_the_index_and_distributions() {
    let passing = "/simple/ /simple/my-pkg/ /pypi/my-pkg/json /pypi/my-pkg/1.0/json /packages/source/m/my/my-1.0.tar.gz \
        /packages/ab/cd/ef01/my_pkg-1.0%2Bcpu-py3-none-any.whl /packages/ab/cd/ef01/my-1.0-py3-none-any.whl.metadata \
        /files/my/1.0/my-1.0.zip";
    assert_reads(
        "pypi",
        "",
        passing,
        "/simple/my/?a=b /simple/a/b /my-pkg/ /search/?q=a /manage/a.whl /packages/a/b/c/d/e.whl",
    );
    assert_reads("pypi", "/simple", "/ /my-pkg/ /my-pkg/my-1.0.tar.gz", "/a/b/");
}

#[test]
fn cargo_passes_the_sparse_index_and_downloads() {
    let passing = "/config.json /1/a /2/cc /3/s/syn /se/rd/serde_json /index/se/rd/serde /crates/tok/1.0.0+x/download \
        /crates/serde/serde-1.0.0.crate /api/v1/crates/serde/1.0.0/download";
    assert_reads("cargo", "", passing, "/se/rd/serde?a /ab/cd/serde /3/x/syn /1/long /api/v1/crates?q=a /api/v1/me");
}

#[test]
fn go_passes_modules_on_well_known_hosts_and_the_checksum_database() {
    let passing = "/github.com/@v/list /github.com/%21ann/lib/@v/v1.0.0.info /golang.org/x/net/@latest \
        /gopkg.in/yaml.v3/@v/v3.0.1.mod /k8s.io/api/@v/v0.0.0-20200101000000-abcdef012345+incompatible.zip \
        /sumdb/sum.golang.org/supported /sumdb/sum.golang.org/lookup/github.com/!ann/lib@v1.0.0 \
        /sumdb/sum.golang.org/tile/8/0/x123/456.p/78 /latest /lookup/golang.org/x/net@v0.1.0 /tile/8/1/002";
    let held = "/data.stranger.example/a/@v/list /github.com.stranger.example/a/@latest /ann.github.com/a/@v/v1.0.0.zip \
        /lookup/stranger.example/a@v1.0.0 /sumdb/sum.golang.org/lookup/stranger.example/a@v1.0.0 \
        /sumdb/stranger.example/latest /github.com%40stranger.example/@latest /github.com/a/@v/list?a /github.com/a \
        /tile/8/0/stranger.example";
    assert_reads("go", "", passing, held);
}

#[test]
fn a_go_module_is_remembered_by_the_host_that_its_path_names() {
    let mut sandbox = Sandbox::with(&forge_policy("", "registry: go", &[]));
    let odd = sandbox.send("GET /go.team.example/lib", &[], "").action;
    assert!(odd.approval.unwrap().remember.is_none());

    let held = sandbox.send("GET /go.team.example/lib/@v/list", &[], "").action.id();
    let ballot = Ballot { remember: Some(RememberTerm::Days), ..sandbox.rig.ballot(held, Choice::Approve) };
    sandbox.rig.cast(held, "ann", StrongAuthProof::None, ballot).unwrap();
    for target in ["/go.team.example/other/@v/v1.0.0.zip", "/sumdb/sum.golang.org/lookup/go.team.example/lib@v1.0.0"] {
        assert_eq!(sandbox.try_out(&format!("GET {target}"), &[], "").action.status, Status::Completed, "{target}");
    }
    for target in ["/a.go.team.example/lib/@v/list", "/other.example/lib/@v/list", "/go.team.example/lib/@v/list?a"] {
        assert_eq!(sandbox.get(target), UNUSUAL, "{target}");
    }
}
