//! Which hosts code may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::Host;

#[derive(Clone, Default)]
pub(crate) struct Hosts {
    rules: Vec<Rule>,
    is_everything: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    target: Target,
    /// `None` for any.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    Name(String),
    /// The ending that they share, with its dot.
    Subdomains(String),
    Address(IpAddr),
}

/// A host in the one spelling that rules are compared in. `0x7f.1` and `::ffff:127.0.0.1` are both `127.0.0.1`.
pub(crate) fn parse_host(text: &str) -> Option<Host> {
    match text.parse::<Ipv6Addr>().map(Host::Ipv6).or_else(|_| Host::parse(text)).ok()? {
        // A URL lets through `*`, `,` and much that a shell would act on, but no real name has them.
        Host::Domain(name) if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) => None,
        Host::Domain(name) => Some(Host::Domain(name.trim_suffix('.').into())),
        Host::Ipv6(address) => Some(address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4)),
        address => Some(address),
    }
}

impl Hosts {
    pub fn everything() -> Hosts {
        Hosts { rules: Vec::new(), is_everything: true }
    }

    /// Rules for exactly these hosts, each of which has to lie within this.
    pub fn narrowed(&self, wanted: &[String]) -> Result<Hosts, String> {
        let rule = |text: &String| match Rule::parse(text) {
            None => Err(format!("cannot grant the host {text:?}: write HOST or HOST:PORT, such as *.example.com:443")),
            Some(rule) if self.covers(&rule) => Ok(rule),
            Some(_) => Err(format!("cannot grant the host {text}: its loader lacks --allow-net {text}")),
        };
        Ok(Hosts { rules: wanted.iter().map(rule).collect::<Result<_, _>>()?, is_everything: false })
    }

    pub fn allows(&self, host: &Host, port: u16) -> bool {
        self.covers(&Rule { target: host.clone().into(), port: Some(port) })
    }

    /// Whether the name is granted on any port, and so may be looked up.
    pub fn knows(&self, host: &Host) -> bool {
        self.is_everything || self.rules.iter().any(|rule| rule.target.covers(&host.clone().into()))
    }

    pub fn allows_address(&self, address: IpAddr, port: u16) -> bool {
        self.covers(&Rule { target: Target::Address(address.to_canonical()), port: Some(port) })
    }

    /// Whether a granted name may lead to this address.
    pub fn admits(&self, address: IpAddr, port: u16) -> bool {
        is_public(address.to_canonical()) || self.allows_address(address, port)
    }

    pub fn covers_all(&self, other: &Hosts) -> bool {
        other.rules.iter().all(|rule| self.covers(rule))
    }

    fn covers(&self, wanted: &Rule) -> bool {
        let covers =
            |rule: &Rule| rule.target.covers(&wanted.target) && (rule.port.is_none() || rule.port == wanted.port);
        self.is_everything || self.rules.iter().any(covers)
    }
}

impl Rule {
    fn parse(text: &str) -> Option<Rule> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (text, None),
        };
        let target = match (host.strip_prefix("*."), parse_host(host.trim_prefix("*."))?) {
            (None, host) => host.into(),
            (Some(_), Host::Domain(name)) => Target::Subdomains(format!(".{name}")),
            (Some(_), _) => return None,
        };
        Some(Rule { target, port })
    }
}

impl Target {
    fn covers(&self, other: &Target) -> bool {
        match (self, other) {
            (Target::Subdomains(ending), Target::Name(name) | Target::Subdomains(name)) => name.ends_with(ending),
            (Target::Name(name), Target::Address(address)) => name == "localhost" && address.is_loopback(),
            _ => self == other,
        }
    }
}

impl From<Host> for Target {
    fn from(host: Host) -> Target {
        match host {
            Host::Domain(name) => Target::Name(name),
            Host::Ipv4(address) => Target::Address(address.into()),
            Host::Ipv6(address) => Target::Address(address.into()),
        }
    }
}

/// Whether an address is out on the internet, and not this machine, its network or something special.
fn is_public(address: IpAddr) -> bool {
    let carried = |high: u16, low: u16| is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into());
    match address {
        IpAddr::V4(address) => match address.octets() {
            // "This network", carrier-grade NAT, protocol assignments, benchmarking, multicast and reserved.
            [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..] => false,
            _ => !address.is_loopback() && !address.is_private() && !address.is_link_local(),
        },
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 carry an IPv4 address, and Teredo hides one.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => carried(high, low),
            [0x2001, 0, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(rules: &[&str]) -> Hosts {
        Hosts::everything().narrowed(&rules.iter().map(|rule| rule.to_string()).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn names_match_whole_labels_in_any_spelling() {
        let hosts = granted(&["*.Example.com", "api.test:443", "localhost:80", "[::2]:1", "::3"]);
        let allows = |host, port| hosts.allows(&parse_host(host).unwrap(), port);
        for (host, port) in [
            ("a.b.EXAMPLE.com.", 1),
            ("api.test", 443),
            ("0x7f.1", 80),
            ("::ffff:127.0.0.1", 80),
            ("[::2]", 1),
            ("::3", 9),
        ] {
            assert!(allows(host, port), "{host}");
        }
        for (host, port) in
            [("example.com", 1), ("badexample.com", 1), ("a.example.com.test", 1), ("api.test", 80), ("::1", 81)]
        {
            assert!(!allows(host, port), "{host}");
        }
    }

    #[test]
    fn a_loader_hands_on_no_more_than_it_holds() {
        let hosts = granted(&["*.example.com:443"]);
        assert!(hosts.narrowed(&["*.api.example.com:443".into()]).is_ok());
        for wider in ["a.example.com", "*.com:443", "example.com:443"] {
            assert!(hosts.narrowed(&[wider.into()]).is_err(), "{wider}");
        }
        for malformed in ["", "*", "https://example.com", "a:b", "a:70000", "*.1.2.3.4", "a.test,b.test"] {
            assert!(Hosts::everything().narrowed(&[malformed.into()]).is_err(), "{malformed}");
        }
    }

    #[test]
    fn only_addresses_on_the_internet_are_public() {
        let inner = "127.0.0.2 10.1.1.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 255.255.255.255 :: ::1 fe80::1 fd00::1 \
            ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
        for address in inner.split_whitespace() {
            assert!(!Hosts::default().admits(address.parse().unwrap(), 80), "{address}");
        }
        for address in ["203.0.113.7", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert!(Hosts::default().admits(address.parse().unwrap(), 80), "{address}");
        }
    }
}
