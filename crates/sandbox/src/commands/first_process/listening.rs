//! Finds the TCP sockets that listen in the sandbox's network.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

const FAMILIES: [(i32, &str); 2] = [(libc::AF_INET, "/proc/net/tcp"), (libc::AF_INET6, "/proc/net/tcp6")];
/// The most sockets that are read for each family.
const MAX_LISTENERS: usize = 1024;
/// The kernel's code for the state of a listening socket.
const LISTEN_STATE: u8 = 10;
// These come from the manual page sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
const QUERY_BYTES: usize = 72;
const MAX_REPLY_BYTES: usize = 32 << 10;

/// Returns the addresses in order.
pub(super) fn addresses() -> Vec<SocketAddr> {
    // Reading a table takes milliseconds, since the kernel walks the whole machine's connections. It is needed only if
    // the kernel was built without the faster interface.
    let find = |(family, table)| query_kernel(family).unwrap_or_else(|_| read_table(table));
    let mut addresses = FAMILIES.map(find).concat();
    addresses.sort();
    addresses
}

fn query_kernel(family: i32) -> io::Result<Vec<SocketAddr>> {
    let mut query = [
        &(QUERY_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &(1_u32 << LISTEN_STATE).to_ne_bytes(),
    ]
    .concat();
    query.resize(QUERY_BYTES, 0);
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel = socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))?;
    send(&kernel, &query, SendFlags::empty())?;

    let (mut addresses, mut buffer) = (Vec::new(), vec![0; MAX_REPLY_BYTES]);
    while addresses.len() < MAX_LISTENERS {
        let (length, _) = recv(&kernel, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = buffer.get(..length).filter(|reply| !reply.is_empty()).ok_or(io::ErrorKind::InvalidData)?;
        while !rest.is_empty() {
            let (kind, body, later) = split_message(rest).ok_or(io::ErrorKind::InvalidData)?;
            match kind {
                SOCK_DIAG_BY_FAMILY => addresses.extend(address_in_message(family, body)),
                _ if i32::from(kind) == libc::NLMSG_DONE && bytes_at(body, 0) == Some([0; 4]) => return Ok(addresses),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            rest = later;
        }
    }
    Ok(addresses)
}

/// Returns the kind and the body of the first message, and the messages after it.
fn split_message(bytes: &[u8]) -> Option<(u16, &[u8], &[u8])> {
    let length = u32::from_ne_bytes(bytes_at(bytes, 0)?) as usize;
    let later = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((u16::from_ne_bytes(bytes_at(bytes, 4)?), bytes.get(HEADER_BYTES..length)?, later))
}

/// Reads the local address from an `inet_diag_msg`.
fn address_in_message(family: i32, body: &[u8]) -> Option<SocketAddr> {
    let ip = match family {
        libc::AF_INET => IpAddr::from(bytes_at::<4>(body, 8)?),
        _ => IpAddr::from(bytes_at::<16>(body, 8)?),
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(bytes_at(body, 4)?)))
}

fn bytes_at<const COUNT: usize>(bytes: &[u8], offset: usize) -> Option<[u8; COUNT]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn read_table(table: &str) -> Vec<SocketAddr> {
    let Ok(table) = File::open(table) else { return Vec::new() };
    // A table has a heading, then the listening sockets, and then the connections.
    let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
    rows.map_while(|row| address_in_row(&row)).take(MAX_LISTENERS).collect()
}

fn address_in_row(row: &str) -> Option<SocketAddr> {
    let mut fields = row.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|state| u8::from_str_radix(state, 16) == Ok(LISTEN_STATE))?;
    // The address is printed as words of 32 bits, each in the machine's own byte order.
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_and_the_search_as_a_whole_both_find_a_listening_socket() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(super::read_table("/proc/net/tcp").contains(&listener.local_addr().unwrap()));
        assert!(super::addresses().contains(&listener.local_addr().unwrap()));
    }
}
