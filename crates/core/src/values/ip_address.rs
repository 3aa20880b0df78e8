//! Tells the addresses of the public internet from those of a machine or a private network.

use std::net::{IpAddr, Ipv4Addr};

/// Returns whether the address belongs to this machine, a private network or a cloud's metadata service, or is not the
/// address of one host at all.
pub fn is_private_address(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_private_v4(address),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 addresses lead to the IPv4 address that they contain.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_private_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
            }
            // Teredo tunnels can lead anywhere.
            [0x2001, 0, ..] => true,
            // Only 2000::/3 is allocated to the public internet.
            [first, ..] => first & 0xe000 != 0x2000,
        },
    }
}

fn is_private_v4(address: Ipv4Addr) -> bool {
    let is_special = match address.octets() {
        // "This network", multicast, the reserved block and broadcast.
        [0 | 224.., ..] => true,
        // Carrier-grade NAT, which VPNs and one cloud's metadata service also use.
        [100, 64..128, ..] => true,
        // Protocol assignments, and networks for benchmarks.
        [192, 0, 0, _] | [198, 18 | 19, ..] => true,
        // Azure serves its platform's own services at this public-looking address.
        [168, 63, 129, 16] => true,
        _ => false,
    };
    is_special || address.is_private() || address.is_loopback() || address.is_link_local()
}
