//! Which addresses a caller's webhook may have. These rules are pure; `http` applies them.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

/// The ranges of IANA's special-purpose registries that are not globally reachable, and the tunnel
/// ranges that can embed such an address. `is_public` itself refuses IPv6 outside `2000::/3`.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
        192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
        203.0.113.0/24 224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges.split_whitespace().map(|range| range.parse().expect("a valid range")).collect()
});

fn is_public(address: IpAddr) -> bool {
    match address {
        // NAT64 reaches the IPv4 address in its last 32 bits.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => false,
        _ => !NOT_PUBLIC.iter().any(|range| range.contains(&address)),
    }
}

pub(crate) fn is_localhost(name: &str) -> bool {
    let name = name.trim_end_matches('.');
    name == "localhost" || name.ends_with(".localhost")
}

/// Where callers may have an agent post its events. By default: public addresses, over HTTPS.
///
/// A literal address or `localhost` is checked when the webhook is registered. A name is checked
/// each time it is resolved, and only addresses that pass are connected to.
#[derive(Clone, Debug, Default)]
pub struct WebhookPolicy {
    http: bool,
    loopback: bool,
    loopback_only: bool,
    networks: Vec<IpNet>,
}

impl WebhookPolicy {
    /// Also allows plain HTTP.
    pub fn allow_http(mut self) -> Self {
        self.http = true;
        self
    }

    /// Also allows this machine's loopback addresses.
    pub fn allow_loopback(mut self) -> Self {
        self.loopback = true;
        self
    }

    /// Also allows a private network, such as `10.0.0.0` with a prefix of 8. A prefix longer than
    /// the address allows that address alone.
    pub fn allow_network(mut self, address: IpAddr, prefix: u8) -> Self {
        self.networks.push(IpNet::new(address, prefix).unwrap_or(address.into()));
        self
    }

    /// Whether a connection to this address is allowed.
    pub(crate) fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        self.loopback && address.is_loopback()
            || self.networks.iter().any(|network| network.contains(&address))
            || !self.loopback_only && is_public(address)
    }

    pub(crate) fn may_resolve(&self, name: &str) -> bool {
        !self.loopback_only || is_localhost(name)
    }
}

/// Checks what can be checked of a URL without resolving its name. The error says what is wrong.
pub fn check_webhook_url(policy: &WebhookPolicy, url: &str) -> Result<(), String> {
    let url = Url::parse(url).map_err(|error| format!("not a URL: {error}"))?;
    if url.scheme() != "https" && !(policy.http && url.scheme() == "http") {
        return Err("a webhook must use HTTPS".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a webhook's URL cannot hold a credential; put it in `authentication`".into());
    }
    let allowed = match url.host() {
        Some(Host::Domain(name)) => {
            !is_localhost(name) || policy.allows(Ipv4Addr::LOCALHOST.into())
        }
        Some(Host::Ipv4(address)) => policy.allows(address.into()),
        Some(Host::Ipv6(address)) => policy.allows(address.into()),
        None => false,
    };
    if allowed {
        Ok(())
    } else {
        Err("this agent does not call that address; use a public one".into())
    }
}

/// The policy for tests. It allows only loopback, over HTTP or HTTPS, and resolves no name but
/// `localhost` and its subdomains.
pub fn loopback_webhooks() -> WebhookPolicy {
    WebhookPolicy { http: true, loopback: true, loopback_only: true, networks: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_private_address_passes() {
        let hosts = "localhost LOCALHOST. a.localhost 127.1 2130706433 0x7f.0.0.1 0 10.0.0.1 \
            172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200 224.0.0.1 255.255.255.255 \
            [::] [::1] [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] [fd00::1] \
            [fe80::1] [ff02::1]";
        for host in hosts.split_whitespace() {
            assert!(
                check_webhook_url(&WebhookPolicy::default(), &format!("https://{host}/hook"))
                    .is_err(),
                "{host}"
            );
        }
    }

    #[test]
    fn a_public_address_passes_over_https_alone() {
        for host in ["example.com", "172.32.0.1", "[2606:4700::1]", "[64:ff9b::808:808]"] {
            let passes = |prefix| {
                check_webhook_url(&WebhookPolicy::default(), &format!("{prefix}{host}/hook"))
                    .is_ok()
            };
            assert_eq!(
                ["https://", "http://", "ftp://", "https://user:password@"].map(passes),
                [true, false, false, false],
                "{host}"
            );
        }
    }

    #[test]
    fn an_allowed_network_opens_only_itself() {
        let policy = WebhookPolicy::default().allow_network([10, 1, 0, 0].into(), 16);
        assert_eq!(
            [[10, 1, 2, 3], [10, 2, 0, 1], [127, 0, 0, 1]]
                .map(|address| policy.allows(address.into())),
            [true, false, false]
        );
        assert!(!loopback_webhooks().allows([172, 32, 0, 1].into()));
    }
}
