//! Which of Slurm's nodes this machine is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use nix::{ifaddrs::getifaddrs, unistd::gethostname};

use crate::model::node::{Flags, Node};

pub struct Host {
    /// Without its domain.
    pub name: String,
    pub addresses: Vec<IpAddr>,
}

impl Host {
    pub fn this() -> nix::Result<Self> {
        let name = gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().to_owned();
        let addresses = getifaddrs()?.filter_map(|interface| {
            let address = interface.address?;
            address.as_sockaddr_in().map(|v4| v4.ip().into()).or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        });
        let is_its_own = |address: &IpAddr| *address != Ipv4Addr::LOCALHOST && *address != Ipv6Addr::LOCALHOST;
        Ok(Self { name, addresses: addresses.filter(is_its_own).collect() })
    }

    /// The nodes that fit best. More than one means that it cannot be told.
    pub fn candidates<'a>(&self, nodes: &'a [Node]) -> Vec<&'a Node> {
        let fits = nodes.iter().filter_map(|node| Some((self.fit(node)?, node)));
        let best = fits.clone().map(|(fit, _)| fit).max();
        fits.filter(|&(fit, _)| Some(fit) == best).map(|(_, node)| node).collect()
    }

    /// EC2 reuses addresses, and a node keeps its NodeAddr after its instance has gone. So a node that is off has no
    /// claim to an address, and one that is booting or answering has a better claim than one that is silent.
    fn fit(&self, node: &Node) -> Option<u8> {
        if node.address.is_some_and(|address| self.addresses.contains(&address)) && !node.is_off() {
            return Some(1 + u8::from(node.has(Flags::POWERING_UP) || node.answers()));
        }
        (node.name.as_str() == self.name).then_some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::State;

    fn candidates(nodes: &[(&str, &str, &str)]) -> Vec<String> {
        let node = |&(name, state, address): &(&str, &str, &str)| Node {
            address: address.parse().ok(),
            ..Node::new(name.parse().unwrap(), State::parse(state))
        };
        let host = Host { name: "host".into(), addresses: vec!["10.0.0.5".parse().unwrap()] };
        host.candidates(&nodes.iter().map(node).collect::<Vec<_>>()).iter().map(|node| node.name.to_string()).collect()
    }

    #[test]
    fn a_dead_nodes_address_does_not_mislead() {
        let off = ("off", "IDLE+POWERED_DOWN", "10.0.0.5");
        let dead = ("dead", "DOWN+NOT_RESPONDING", "10.0.0.5");
        let new = ("new", "IDLE+NOT_RESPONDING+POWERING_UP", "10.0.0.5");
        let (named, other) = (("host", "IDLE", ""), ("other", "IDLE", "10.0.0.6"));
        assert_eq!(candidates(&[off, other]), [""; 0]);
        assert_eq!(candidates(&[off, dead, new, named]), ["new"]);
        assert_eq!(candidates(&[off, named, other]), ["host"]);
        assert_eq!(candidates(&[new, ("twin", "IDLE", "10.0.0.5")]), ["new", "twin"]);
    }
}
