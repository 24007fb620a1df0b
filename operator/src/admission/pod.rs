//! What the webhooks do with one pod.

use std::sync::Arc;

use callward_engine::policy::FieldError;
use serde::Deserialize;
use serde_json::Value;

use super::containers::{self, Parts, items, name_of};
use super::{inject, integrity, safety};
use crate::Settings;
use crate::world::{Capture, Labels, Selection, World};

const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

pub struct PodReview<'a> {
    pod: &'a Value,
    namespace: &'a Labels,
    selection: Selection,
    settings: Arc<Settings>,
    trust: Arc<str>,
}

impl<'a> PodReview<'a> {
    /// `pod` can be a workload's template too.
    pub fn new(world: &World, name: &str, namespace: &'a Labels, pod: &'a Value) -> Self {
        let labels = Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
        let selection = world.select(name, namespace, &labels);
        Self {
            pod,
            namespace,
            selection,
            settings: world.settings.clone(),
            trust: world.trust.clone(),
        }
    }

    pub fn needs_sidecar(&self) -> bool {
        self.selection.needs_sidecar()
    }

    /// A pod that only looks injected is checked too, since it would be counted as protected.
    pub fn is_governed(&self) -> bool {
        self.needs_sidecar() || self.has_parts()
    }

    fn has_parts(&self) -> bool {
        items(&self.pod["spec"]["initContainers"])
            .any(|container| containers::is_ours(name_of(container)))
    }

    fn parts<'b>(&'b self, capture: &'b Capture) -> Parts<'b> {
        Parts { settings: &self.settings, trust: &self.trust, capture }
    }

    /// The capture that the pod has, if that is enough, or else the one that it needs.
    fn capture(&self) -> Capture {
        let needed = self.selection.capture();
        containers::capture_in(&self.pod["spec"])
            .filter(|has| has.satisfies(&needed))
            .unwrap_or(needed)
    }

    /// Refusals come from here already, as Kubernetes' own checks run before the validating webhook
    /// and would blame the injected containers.
    pub fn inject(&self) -> Result<Option<Value>, FieldError> {
        if !self.is_governed() {
            return Ok(None);
        }
        let (capture, mut pod) = (self.capture(), self.pod.clone());
        self.check_pod_security(&capture)?;
        safety::check_pod(&pod["spec"], &self.settings, self.selection.has_guardrail())?;
        if self.has_parts() {
            inject::move_parts_first(&mut pod["spec"]);
            integrity::check_parts(&pod["spec"], &self.parts(&capture))?;
        } else {
            inject::add_parts(&mut pod, &self.parts(&capture))?;
        }
        inject::equip_containers(
            &mut pod["spec"],
            &self.parts(&capture),
            !self.selection.loopback_ports().is_empty(),
        );
        Ok(Some(pod))
    }

    /// Sees the pod after every other webhook has had its turn.
    pub fn check_new(&self) -> Result<(), FieldError> {
        if !self.is_governed() {
            return Ok(());
        }
        let spec = &self.pod["spec"];
        integrity::check_parts(spec, &self.parts(&self.capture()))?;
        safety::check_pod(spec, &self.settings, self.selection.has_guardrail())?;
        integrity::check_equipped(spec, &self.settings)
    }

    pub fn confine_debuggers(&self, old: &Value) -> Result<Option<Value>, FieldError> {
        let Some(capture) = containers::capture_in(&self.pod["spec"]) else { return Ok(None) };
        let mut pod = self.pod.clone();
        for (index, field) in new_debuggers(self.pod, old) {
            let debugger = &mut pod["spec"]["ephemeralContainers"][index];
            safety::check_container(debugger, self.sidecar_uid())
                .map_err(|error| error.within(field))?;
            inject::equip_debugger(debugger, &capture);
        }
        Ok(Some(pod))
    }

    pub fn check_update(&self, old: &Value) -> Result<(), FieldError> {
        let spec = &self.pod["spec"];
        if containers::capture_in(spec).is_none() {
            return Ok(());
        }
        integrity::check_images_kept(spec, &old["spec"])?;
        new_debuggers(self.pod, old).try_for_each(|(index, field)| {
            let debugger = &spec["ephemeralContainers"][index];
            (safety::check_container(debugger, self.sidecar_uid())
                .and_then(|()| integrity::check_confined(debugger)))
            .map_err(|error| error.within(field))
        })
    }

    /// The running pod's own, which may be older than the setting.
    fn sidecar_uid(&self) -> u64 {
        let sidecar = items(&self.pod["spec"]["initContainers"])
            .find(|container| name_of(container) == containers::SIDECAR);
        sidecar
            .and_then(|sidecar| sidecar["securityContext"]["runAsUser"].as_u64())
            .unwrap_or(self.settings.sidecar_uid.into())
    }

    fn check_pod_security(&self, capture: &Capture) -> Result<(), FieldError> {
        match self.namespace.get(POD_SECURITY_LABEL) {
            Some(level) if level != "privileged" && capture.is_transparent() => {
                Err(FieldError::new(
                    "metadata.namespace",
                    format!(
                        "its Pod Security level is {level}, which forbids the NET_ADMIN that Callward needs once to redirect the pod's traffic. \
                     Either label the namespace {POD_SECURITY_LABEL}=privileged, or set `interception: proxy` in every policy that selects \
                     this pod, which binds only agents that honour proxy variables"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The index and field name of each ephemeral container that the update adds.
fn new_debuggers<'a>(pod: &'a Value, old: &'a Value) -> impl Iterator<Item = (usize, String)> + 'a {
    let is_new = |debugger: &Value| {
        items(&old["spec"]["ephemeralContainers"]).all(|known| name_of(known) != name_of(debugger))
    };
    (items(&pod["spec"]["ephemeralContainers"]).enumerate())
        .filter(move |(_, debugger)| is_new(debugger))
        .map(|(index, _)| (index, format!("spec.ephemeralContainers[{index}]")))
}
