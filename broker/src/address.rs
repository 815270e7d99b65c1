//! Where a broker is reached, which need not be where it listens.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use cauce_proto::{Error, Result};
use cauce_record::text::quote;
use ipnet::IpNet;
use rustls::pki_types::DnsName;

/// An IP address or a DNS name, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = || {
            let (host, port) = text.rsplit_once(':')?;
            DnsName::try_from(host).ok()?;
            Some(Self { host: host.to_ascii_lowercase(), port: port.parse().ok()? })
        };
        let address = text.parse::<SocketAddr>().ok().map(Self::from).or_else(named);
        address.filter(|address| address.port != 0 && !address.ip().is_some_and(|ip| ip.is_unspecified())).ok_or_else(
            || {
                Error::invalid(format_args!(
                    "others cannot reach a broker at {}: give a name or an IP address, and a port",
                    quote(text)
                ))
            },
        )
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip() {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// Whether the internet could route to it. A wildcard is not: each connection to it has an address of its own.
pub fn is_public(ip: IpAddr) -> bool {
    !match ip.to_canonical() {
        _ if ip.is_unspecified() => true,
        IpAddr::V4(ip) => {
            let is_shared = ip.octets()[0] == 100 && ip.octets()[1] & 0xc0 == 64;
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

pub fn check_subnet(ip: IpAddr, subnet: IpNet) -> Result<()> {
    let has_reserved_ends = ip.is_ipv4() && subnet.prefix_len() < 31;
    let why = match ip {
        _ if !subnet.contains(&ip) => "is outside",
        _ if has_reserved_ends && ip == subnet.network() => "is the network address of",
        _ if has_reserved_ends && ip == subnet.broadcast() => "is the broadcast address of",
        _ => return Ok(()),
    };
    Err(Error::invalid(format_args!("{ip} {why} the cluster's subnet {subnet}: choose another address")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        for text in ["10.0.0.1:7400", "[fd00::1]:7400", "broker-1.bank.example:7400", "localhost:1"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in
            ["", "10.0.0.1", "0.0.0.0:1", "[::]:1", "a:0", "a:65536", "a b:1", "a/b:1", "10.0.0.256:1", "fd00::1:1"]
        {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_private_ranges_are_not_public() {
        for (texts, public) in [
            (["10.1.2.3", "172.31.0.1", "192.168.0.1", "100.64.0.1", "::1", "fd12::1", "::ffff:10.0.0.1"], false),
            (
                [
                    "11.0.0.1",
                    "172.32.0.1",
                    "192.169.0.1",
                    "100.128.0.1",
                    "2001:db8::1",
                    "203.0.113.1",
                    "::ffff:11.0.0.1",
                ],
                true,
            ),
        ] {
            texts.iter().for_each(|text| assert_eq!(is_public(text.parse().unwrap()), public, "{text}"));
        }
    }

    #[test]
    fn a_subnets_ends_are_no_hosts() {
        let fits = |ip: &str| check_subnet(ip.parse().unwrap(), "10.0.0.0/24".parse().unwrap()).is_ok();
        assert_eq!(
            ["10.0.0.0", "10.0.0.1", "10.0.0.254", "10.0.0.255", "10.0.1.1"].map(fits),
            [false, true, true, false, false]
        );
    }
}
