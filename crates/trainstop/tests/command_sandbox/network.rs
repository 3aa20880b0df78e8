//! Tests the ports that cross a sandbox's edge, and its proxy.

use std::net::TcpStream;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::fixture::*;

/// Serves on the address in its arguments, and writes its port to `port`.
const SERVER: &str = "import os, socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
with open('port.new', 'w') as file: file.write(str(server.getsockname()[1]))
os.rename('port.new', 'port')
while True:
    with server.accept()[0] as client: client.sendall(b'inside')";

/// Starts a server in the background, and returns its port with the notes of the command that started it.
async fn serve_inside(site: &Fixture, host: &str, port: u16) -> (u16, Vec<String>) {
    site.files.write("project/server.py", SERVER);
    let wait = "until [ -e port ]; do kill -0 $! || exit; sleep 0.02; done";
    let (end, output) = site.run(&format!("rm -f port; python3 server.py {host} {port} & echo $! > pid; {wait}")).await;
    (site.files.read("project/port").parse().expect(&output), end.notes)
}

async fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port()
}

async fn answer_once(listener: &TcpListener, headers: &str, body: &str) {
    let mut client = BufReader::new(listener.accept().await.unwrap().0).lines();
    while !client.next_line().await.unwrap().unwrap().is_empty() {}
    let response =
        format!("HTTP/1.1 200 OK\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    client.get_mut().write_all(response.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn a_server_inside_can_be_reached_on_the_machines_loopback_until_it_stops() {
    let site = Fixture::new().await;
    let (port, _) = serve_inside(&site, "0.0.0.0", free_port().await).await;
    drop(site.sandbox.pause().await.unwrap());
    let mut answer = String::new();
    tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap().read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "inside");
    // This address would be taken too if the port were published on all addresses.
    TcpListener::bind(("127.0.0.2", port)).await.unwrap();

    site.output("kill $(cat pid)").await;
    eventually("the port is withdrawn", || TcpStream::connect(("127.0.0.1", port)).is_err()).await;
}

#[tokio::test]
async fn a_port_that_is_taken_stays_with_its_owner_even_if_the_owner_restarts() {
    let site = Fixture::new().await;
    let owner = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, notes) = serve_inside(&site, "127.0.0.1", owner.local_addr().unwrap().port()).await;
    assert!(notes[0].starts_with(&format!("Port {port} is in use")), "{notes:?}");
    drop(owner);
    serve_inside(&site, "127.0.0.1", free_port().await).await;
    TcpListener::bind(("127.0.0.1", port)).await.unwrap();
}

#[tokio::test]
async fn commands_reach_only_the_listed_ports_of_the_machine() {
    let (listed, other) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let [listed_port, other_port] = [&listed, &other].map(|server| server.local_addr().unwrap().port());
    let site = Fixture::with_ports(&[listed_port]).await;
    let line = format!("curl -s http://localhost:{listed_port}/; curl -s http://127.0.0.1:{other_port}/; echo \" $?\"");
    let (output, ()) = tokio::join!(site.output(&line), answer_once(&listed, "", "machine"));
    assert_eq!(output, "machine 7\n");
}

#[tokio::test]
async fn the_proxy_relays_nothing_to_the_gate() {
    let site = Fixture::new().await;
    let gate = format!("http://{}/v1/actions", site.gate.local_addr().unwrap());
    for target in ["$HTTP_PROXY/v1/actions", &format!("--noproxy '' -x $HTTP_PROXY {gate}")] {
        let output = site.output(&format!("curl -sm 20 {target}")).await;
        assert!(output.contains("cannot reach the gate's API or pages"), "{output}");
    }
    assert!(site.gate.into_std().unwrap().accept().is_err());
}

#[tokio::test]
async fn a_request_that_the_gate_refuses_is_named_after_the_command() {
    let site = Fixture::new().await;
    let refusal = "trainstop-status: 403\r\ntrainstop-refusal: Ask%20for%20it.\r\n";
    let expected = ["While this command ran, a request to refused.test:80 was stopped: Ask for it."];
    for (options, expected) in [("-s", &expected[..]), ("-s", &[]), ("-sf", &expected)] {
        let line = format!("curl {options} http://refused.test/");
        let ((end, _), ()) = tokio::join!(site.run(&line), answer_once(&site.gate, refusal, ""));
        assert_eq!(end.notes, expected);
    }
    assert_eq!(site.run("false").await.0.notes, [""; 0]);
}
