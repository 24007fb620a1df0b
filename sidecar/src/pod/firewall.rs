//! The pod's nftables table: outbound TCP goes to the sidecar, and nothing else leaves but DNS.

use std::fmt::{self, Display};
use std::net::IpAddr;

use callward_engine::bundle::PROXY_PORT;

pub(super) struct Firewall {
    /// The sidecar's user and group.
    pub uid: u32,
    /// The ports of declared servers inside the pod. Other traffic within the pod is left alone.
    pub loopback_ports: Vec<u16>,
    pub resolvers: Vec<IpAddr>,
}

pub(super) fn resolvers(resolv_conf: &str) -> Vec<IpAddr> {
    let addresses = resolv_conf
        .lines()
        .filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    addresses.filter_map(|address| address.split('%').next()?.parse().ok()).collect()
}

impl Display for Firewall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uid = self.uid;
        let lines = |lines: Vec<String>| lines.join("\n    ");
        let family = |address: &IpAddr| if address.is_ipv4() { "ip" } else { "ip6" };
        let dns = |address| {
            format!(
                "{} daddr {address} meta l4proto {{ tcp, udp }} th dport 53 accept",
                family(address)
            )
        };
        let dns = lines(self.resolvers.iter().map(dns).collect());
        let for_each_port =
            |rule: &dyn Fn(&u16) -> String| lines(self.loopback_ports.iter().map(rule).collect());
        let capture_ports =
            for_each_port(&|port| format!("oif lo tcp dport {port} redirect to :{PROXY_PORT}"));
        let close_ports = for_each_port(&|port| format!("udp dport {port} reject"));
        // One transaction: naming the table first lets it be deleted whether or not it existed.
        // Packets of a closed socket have no owner, so established flows pass, though never a new SYN.
        write!(
            f,
            "table inet callward
delete table inet callward
table inet callward {{
  chain capture {{
    type nat hook output priority -100; policy accept;
    meta skuid {uid} meta skgid {uid} accept
    {dns}
    {capture_ports}
    oif lo accept
    meta l4proto tcp redirect to :{PROXY_PORT}
  }}
  chain seal {{
    type filter hook output priority 0; policy drop;
    meta skuid {uid} meta skgid {uid} accept
    ct status dnat accept
    {dns}
    {close_ports}
    oif lo accept
    tcp flags & (syn | ack) == syn reject with tcp reset
    ct state established,related accept
    icmpv6 type {{ nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert, mld-listener-report, mld2-listener-report }} accept
    reject with icmpx type admin-prohibited
  }}
}}
"
        )
    }
}
