//! This host's addresses, so that the daemon never terminates the instance that it runs on.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Context;

/// Leaves out aliases such as 127.0.0.5: they name no host, and a test cluster gives them to its nodes.
pub fn addresses() -> anyhow::Result<Vec<IpAddr>> {
    let interfaces = nix::ifaddrs::getifaddrs().context("cannot list this host's addresses")?;
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(addresses.filter(|address| !address.is_loopback() || *address == Ipv4Addr::LOCALHOST).collect())
}
