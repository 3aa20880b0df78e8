//! Tests the parsing of a push, and the report that answers it.

use std::io::{Read, Write};

use flate2::write::GzEncoder;
use trainstop_git::{PushRequest, ReceivePackRequest, RefName, RefStatus, gunzip};

use crate::backend::shell;
use crate::rig::{fault, pkt_lines};

fn update(name: &str) -> String {
    format!("{} {} {name}", "a".repeat(40), "b".repeat(40))
}

fn parse(capabilities: &str) -> PushRequest {
    let body = pkt_lines(&[&update(&format!("refs/heads/main\0{capabilities}")), ""]);
    let Ok(ReceivePackRequest::Push(push)) = ReceivePackRequest::read(&mut body.as_slice()) else { panic!("no push") };
    push
}

#[test]
fn a_push_is_read_up_to_its_pack() {
    let shallow = format!("shallow {}\n", "c".repeat(40));
    let lines = [&shallow, &update("refs/heads/z\0 atomic push-options"), &update("refs/heads/a"), "", "ci.skip", ""];
    let body = [pkt_lines(&lines), b"PACK".to_vec()].concat();
    let mut rest = body.as_slice();
    let Ok(ReceivePackRequest::Push(push)) = ReceivePackRequest::read(&mut rest) else { panic!("no push") };
    assert_eq!(Vec::from_iter(push.commands.iter().map(|it| it.name.as_str())), ["refs/heads/a", "refs/heads/z"]);
    assert_eq!((push.is_atomic, push.options, rest), (true, vec!["ci.skip".to_owned()], &b"PACK"[..]));
}

#[test]
fn only_a_lone_flush_is_a_probe() {
    assert_eq!(ReceivePackRequest::read(&mut &b"0000"[..]).unwrap(), ReceivePackRequest::Probe);
    assert!(fault(ReceivePackRequest::read(&mut &b"0000PACK"[..])).contains("data that no command needs"));
}

#[test]
fn a_malformed_push_is_refused_in_words() {
    let main = update("refs/heads/main");
    let many = Vec::from_iter((0..=1000).map(|number| update(&format!("refs/tags/{number}"))));
    let cases = [
        (pkt_lines(&["push-cert\0 report-status"]), "push certificate"),
        (pkt_lines(&[&main, &main, ""]), "refs/heads/main twice"),
        (pkt_lines(&[&update("HEAD"), ""]), "not a valid ref name"),
        (pkt_lines(&[&main, &update("refs/heads/b\0atomic"), ""]), "not a valid ref name"),
        (pkt_lines(&[&main.to_uppercase(), ""]), "malformed object id"),
        (pkt_lines(&[&format!("{main}\0object-format=sha256"), ""]), "malformed object id"),
        (pkt_lines(&[&format!("{main}\0object-format=md5"), ""]), "object format"),
        (pkt_lines(&[&format!("{main}\0push-options"), "", "a\nb", ""]), "push option"),
        (pkt_lines(&Vec::from_iter(many.iter().map(String::as_str))), "more than 1000 refs"),
        (pkt_lines(&[&main]), "ends too early"),
        (b"0001".to_vec(), "pkt-line"),
        (b"+fff".to_vec(), "pkt-line"),
    ];
    for (body, expected) in cases {
        let clause = fault(ReceivePackRequest::read(&mut body.as_slice()));
        assert!(clause.contains(expected), "{clause}");
    }
}

#[test]
fn a_ref_name_is_valid_exactly_if_git_says_so() {
    for name in
        "a a/b é a.b -a a@b @ a.lock a.lock/b .a a/.b a. a./b a..b a//b a/ a@{b a:b a*b a\\b a^ a~ a? a[".split(' ')
    {
        let name = format!("refs/heads/{name}");
        let status = shell("/".as_ref(), r#"git check-ref-format "$NAME""#).env("NAME", &name).status().unwrap();
        assert_eq!(RefName::parse(&name).is_some(), status.success(), "{name}");
    }
}

#[test]
fn a_report_takes_the_form_that_the_program_asked_for() {
    let refuse = |capabilities| parse(capabilities).report(|_| RefStatus::Refused("no\nway".into()), &["hi".into()]);
    let plain = pkt_lines(&["unpack ok\n", "ng refs/heads/main no way\n", ""]);
    let banded = pkt_lines(&["\x02hi\n", &format!("\x01{}", String::from_utf8_lossy(&plain)), ""]);
    assert_eq!(refuse("report-status"), Some(plain));
    assert_eq!(refuse("report-status-v2 side-band-64k"), Some(banded));
    assert_eq!(refuse("side-band-64k"), None);
}

#[test]
fn a_compressed_body_is_unpacked_only_up_to_the_limit() {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&[7; 1000]).unwrap();
    let (body, mut unpacked) = (encoder.finish().unwrap(), Vec::new());
    gunzip(body.as_slice(), 1000).unwrap().read_to_end(&mut unpacked).unwrap();
    assert_eq!(unpacked, [7; 1000]);
    assert!(fault(gunzip(body.as_slice(), 999)).contains("more than 999 bytes"));
    assert!(fault(gunzip(&b"0000"[..], 999)).contains("gzip"));
}
