//! The pods behind Services, so that a passthrough range cannot open a way round a declared one.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::{Key, World};

/// Port numbers by name. A Service with one port may leave its name empty.
type Ports = Vec<(String, u16)>;

#[derive(Default)]
pub(super) struct Services {
    ports: HashMap<Key, Ports>,
    /// Each Service's slices, by their names.
    slices: HashMap<Key, BTreeMap<String, Slice>>,
    /// The Service that each slice belongs to.
    owners: HashMap<Key, Key>,
}

struct Slice {
    addresses: Vec<IpAddr>,
    ports: Ports,
}

impl Services {
    pub fn backends(&self, service: &Key, port: u16) -> impl Iterator<Item = SocketAddr> {
        let name = self
            .ports
            .get(service)
            .into_iter()
            .flatten()
            .find(|(_, number)| *number == port)
            .map(|(name, _)| name);
        self.slices.get(service).into_iter().flat_map(BTreeMap::values).flat_map(move |slice| {
            // A headless Service is dialled at the port in the URL, whatever ports it lists.
            let target = slice
                .ports
                .iter()
                .find(|(listed, _)| Some(listed) == name)
                .map_or(port, |&(_, number)| number);
            slice.addresses.iter().map(move |&address| SocketAddr::new(address, target))
        })
    }
}

fn port(name: Option<String>, number: Option<i32>) -> Option<(String, u16)> {
    Some((name.unwrap_or_default(), number?.try_into().ok()?))
}

impl World {
    pub fn set_service(&mut self, key: &Key, service: Option<Service>) {
        let ports = service.and_then(|service| service.spec?.ports);
        match ports.map(|ports| {
            ports.into_iter().filter_map(|entry| port(entry.name, Some(entry.port))).collect()
        }) {
            Some(ports) => self.services.ports.insert(key.clone(), ports),
            None => self.services.ports.remove(key),
        };
        self.invalidate_callers_of(key);
    }

    pub fn set_slice(&mut self, key: &Key, slice: Option<EndpointSlice>) {
        if let Some(service) = self.services.owners.remove(key) {
            let slices = self.services.slices.entry(service.clone()).or_default();
            slices.remove(&key.name);
            if slices.is_empty() {
                self.services.slices.remove(&service);
            }
            self.invalidate_callers_of(&service);
        }
        let Some(slice) = slice else { return };
        let Some(name) = slice
            .metadata
            .labels
            .and_then(|mut labels| labels.remove("kubernetes.io/service-name"))
        else {
            return;
        };
        let service = Key { namespace: key.namespace.clone(), name };
        let addresses = slice.endpoints.into_iter().flat_map(|endpoint| endpoint.addresses);
        let slice = Slice {
            addresses: addresses.filter_map(|address| address.parse().ok()).collect(),
            ports: slice
                .ports
                .into_iter()
                .flatten()
                .filter_map(|entry| port(entry.name, entry.port))
                .collect(),
        };
        self.services.slices.entry(service.clone()).or_default().insert(key.name.clone(), slice);
        self.invalidate_callers_of(&service);
        self.services.owners.insert(key.clone(), service);
    }
}
