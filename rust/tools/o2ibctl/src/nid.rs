// SPDX-License-Identifier: GPL-2.0

//! NIDs as people write them.

pub use o2ib_proto::nid::Nid;
use std::net::Ipv4Addr;

/// Parses `ADDRESS@o2ib[NUMBER]`.
pub fn parse(text: &str) -> Result<Nid, String> {
    let (addr, net) = text
        .split_once('@')
        .ok_or("a NID is an IPv4 address and a net, such as 192.0.2.1@o2ib")?;
    let addr = addr
        .parse()
        .map_err(|_| format!("'{addr}' is not an IPv4 address"))?;

    Ok(Nid::o2ib(parse_net(net)?, addr))
}

/// Parses `o2ib[NUMBER]`.
pub fn parse_net(net: &str) -> Result<u16, String> {
    let number = match net.strip_prefix("o2ib") {
        Some("") => Some(0),
        Some(digits) if !digits.starts_with('+') => digits.parse().ok(),
        _ => None,
    };

    number.ok_or_else(|| format!("the net '{net}' is not one of o2ib, o2ib1 ... o2ib65535"))
}

/// The fewer leading bits two addresses share, the larger this is.
pub fn distance(addr: Ipv4Addr, nid: Nid) -> u32 {
    u32::BITS - (addr.to_bits() ^ nid.addr().to_bits()).leading_zeros()
}

/// Formats a NID of any net that a Lustre node may list.
pub fn name(nid: Nid) -> String {
    const TCP: u16 = 2;

    match (nid.net_type(), nid.net_number()) {
        (TCP, 0) => format!("{}@tcp", nid.addr()),
        (TCP, number) => format!("{}@tcp{number}", nid.addr()),
        _ => nid.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_lustres_forms() {
        assert_eq!(parse("192.0.2.1@o2ib"), Ok(Nid(0x0005_0000_c000_0201)));
        assert_eq!(parse("192.0.2.1@o2ib0"), Ok(Nid(0x0005_0000_c000_0201)));
        assert_eq!(parse("10.0.0.1@o2ib258"), Ok(Nid(0x0005_0102_0a00_0001)));
    }

    #[test]
    fn names_the_wrong_part() {
        for (text, part) in [
            ("192.0.2.1", "such as"),
            ("node1@o2ib", "'node1'"),
            ("192.0.2.1@tcp", "'tcp'"),
            ("192.0.2.1@o2ib65536", "'o2ib65536'"),
            ("192.0.2.1@o2ib+1", "'o2ib+1'"),
        ] {
            assert!(parse(text).unwrap_err().contains(part), "{text}");
        }
    }

    #[test]
    fn names_tcp_nids() {
        assert_eq!(name(Nid(0x0002_0003_0a00_0001)), "10.0.0.1@tcp3");
    }
}
