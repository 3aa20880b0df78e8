//! Tests the two ends of the wrapper's protocol against each other.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use trainstop_sandbox::commands::{WrapperAnswer, WrapperConnection, WrapperRequest, send_to_gate};

#[tokio::test]
async fn a_large_request_arrives_whole_with_its_streams_and_gets_its_answer() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("commands");
    let listener = UnixListener::bind(&socket).unwrap();
    let env = vec![("RAW".into(), OsString::from_vec(vec![0xff, b'='])), ("EMPTY".into(), OsString::new())];
    let [host, token, conversation] = ["codex", "made-up", "first"].map(str::to_owned);
    let (line, shell) = ("é".repeat(500_000), "/bin/sh".into());
    let request = WrapperRequest { host, token, conversation, line, shell, folder: "/".into(), env: env.clone() };
    let (mut reader, writer) = std::io::pipe().unwrap();
    let wrapper = tokio::task::spawn_blocking(move || send_to_gate(&socket, &request, [writer.as_fd(); 3]));

    let (connection, request, streams) = WrapperConnection::accept(listener.accept().await.unwrap().0).await.unwrap();
    assert_eq!((request.line.len(), request.env), (1_000_000, env));
    streams.into_iter().for_each(|stream| File::from(stream).write_all(b"x").unwrap());
    connection.answer(&WrapperAnswer::Refused("No.".to_owned())).await;
    assert!(matches!(wrapper.await.unwrap().unwrap(), WrapperAnswer::Refused(why) if why == "No."));
    let mut written = [0; 3];
    reader.read_exact(&mut written).unwrap();
    assert_eq!(&written, b"xxx");
}

#[tokio::test]
async fn a_request_that_is_too_long_or_has_no_streams_is_refused() {
    let json = br#"{"host":"","token":"","conversation":"","line":"","shell":"","folder":"","env":""}"#;
    let without_streams = [&(json.len() as u32).to_be_bytes()[..], json].concat();
    for (bytes, why) in [(vec![0xff; 4], "too large"), (without_streams, "three streams")] {
        let (mut wrapper, gate) = UnixStream::pair().unwrap();
        wrapper.write_all(&bytes).await.unwrap();
        assert!(WrapperConnection::accept(gate).await.err().unwrap().to_string().contains(why));
    }
}
