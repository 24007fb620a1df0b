//! Checks that what looks like Callward's work in a pod is Callward's work, unaltered.

use std::path::{Path, PathBuf};

use callward_engine::policy::FieldError;
use serde_json::Value;

use super::containers::{
    self, CA_VARIABLE, PUBLIC, Parts, ROOT, TRUST, TRUST_PREFIX, items, name_of,
};
use super::safety::{DROPPED, drops, each};
use crate::Settings;

/// Other admission plugins set these, and they change nothing that the sidecar does.
const FREE_FIELDS: [&str; 3] = ["resources", "resizePolicy", "imagePullPolicy"];
/// Other webhooks add variables and mounts to every container. These would steer the sidecar's
/// loader, resolver, allocator or roots.
const STEERING_VARIABLES: [&str; 14] = [
    "CALLWARD_",
    "GCONV_",
    "GLIBC_",
    "HOSTALIASES",
    "LD_",
    "LOCALDOMAIN",
    "LOCPATH",
    "MALLOC_",
    "MIMALLOC_",
    "PATH",
    "RES",
    "SSL_",
    "TMPDIR",
    "XTABLES_",
];
/// Nothing may be mounted in these, or over them.
const OWN_FOLDERS: [&str; 10] =
    ["bin", "dev", "etc", "lib", "lib64", "proc", "run/callward", "sbin", "sys", "usr"];

fn hides_own_files(mount: &Value) -> bool {
    let path = mount["mountPath"].as_str().unwrap_or_default();
    let path: PathBuf = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    // /var/run is a link to /run.
    let path = path
        .strip_prefix("var")
        .ok()
        .filter(|rest| rest.iter().next().is_none_or(|first| first == "run"))
        .unwrap_or(&path);
    path.iter().any(|part| part == "..")
        || OWN_FOLDERS.iter().any(|own| path.starts_with(own) || Path::new(own).starts_with(path))
}

fn altered(field: impl Into<String>) -> FieldError {
    FieldError::new(
        field,
        "is not as Callward injects it; leave Callward's containers and volumes out, and they are added. If you did, Callward is being updated: try again",
    )
}

pub fn check_parts(spec: &Value, parts: &Parts) -> Result<(), FieldError> {
    let expected = parts.containers();
    for (index, expected) in expected.iter().enumerate() {
        check_container(&spec["initContainers"][index], expected, parts.trust)
            .map_err(|error| error.within(format!("spec.initContainers[{index}]")))?;
    }
    if let Some(index) = items(&spec["initContainers"])
        .skip(expected.len())
        .position(|container| containers::is_ours(name_of(container)))
    {
        return Err(altered(format!("spec.initContainers[{}].name", expected.len() + index)));
    }
    parts.volumes().iter().try_for_each(|expected| {
        match items(&spec["volumes"])
            .enumerate()
            .find(|(_, volume)| name_of(volume) == name_of(expected))
        {
            Some((_, volume)) if volume == expected => Ok(()),
            Some((index, _)) => Err(altered(format!("spec.volumes[{index}]"))),
            None => Err(altered("spec.volumes")),
        }
    })
}

fn check_container(actual: &Value, expected: &Value, trust: &str) -> Result<(), FieldError> {
    let fields = [expected, actual]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|object| object.keys());
    let is_intact = |field: &str| match (field, &actual[field], &expected[field]) {
        ("env", actual, expected) => {
            // The authorities move on, and two replicas can be a moment apart.
            let is_our_ca = |variable: &Value| {
                let pem = variable["value"].as_str().unwrap_or_default();
                name_of(variable) == CA_VARIABLE
                    && !pem.is_empty()
                    && trust.contains(pem)
                    && !expected.is_null()
            };
            let is_free = |variable: &Value| {
                !STEERING_VARIABLES.iter().any(|prefix| name_of(variable).starts_with(prefix))
            };
            items(actual).filter(|variable| is_our_ca(variable)).count() == items(expected).len()
                && items(actual).all(|variable| is_our_ca(variable) || is_free(variable))
        }
        ("volumeMounts", actual, expected) => {
            items(expected).all(|mount| items(actual).any(|other| other == mount))
                && items(actual)
                    .filter(|mount| hides_own_files(mount))
                    .all(|mount| items(expected).any(|other| other == mount))
        }
        // OpenShift adds its SELinux label.
        ("securityContext", actual, expected) => {
            expected.as_object().into_iter().flatten().all(|(name, value)| actual[name] == *value)
        }
        (_, actual, expected) => actual == expected || FREE_FIELDS.contains(&field),
    };
    std::iter::once("name")
        .chain(fields.map(String::as_str))
        .find(|field| !is_intact(field))
        .map_or(Ok(()), |field| Err(altered(field)))
}

/// Every container must be confined, and have had its image's user checked by a trust container.
pub fn check_equipped(spec: &Value, settings: &Settings) -> Result<(), FieldError> {
    let checks = |trust: &Value, container: &Value| {
        let is_ours = |mount: &&Value| [PUBLIC.read_only(), TRUST.writable()].contains(mount);
        let hides_tools = |mount: &Value| {
            mount["mountPath"]
                .as_str()
                .is_some_and(|path| path.contains(ROOT.trim_start_matches("/var")))
        };
        trust["command"] == containers::trust_command(name_of(container), settings)
            && trust.get("restartPolicy").is_none()
            && trust["image"] == container["image"]
            && trust["securityContext"]["runAsUser"] == container["securityContext"]["runAsUser"]
            && items(&trust["volumeMounts"]).filter(is_ours).count() == 2
            && !items(&trust["volumeMounts"]).filter(|mount| !is_ours(mount)).any(hides_tools)
    };
    let is_trust = |container: &Value| {
        name_of(container).starts_with(TRUST_PREFIX)
            && ["containers", "initContainers"]
                .iter()
                .flat_map(|list| items(&spec[list]))
                .any(|other| checks(container, other))
    };
    let check = |list: &str, container: &Value| {
        if list == "initContainers" && containers::is_ours(name_of(container)) {
            return Ok(());
        }
        check_confined(container)?;
        let mut earlier =
            items(&spec["initContainers"]).take_while(|other| !std::ptr::eq(*other, container));
        let is_checked = list == "initContainers" && is_trust(container)
            || earlier.any(|trust| checks(trust, container));
        let cause = "has no matching callward-trust container before it; another webhook may have changed it after injection";
        if is_checked { Ok(()) } else { Err(FieldError::new("image", cause)) }
    };
    let lists = ["containers", "initContainers"];
    lists
        .into_iter()
        .try_for_each(|list| each(spec, list, |container| check(list, container)))
        .map_err(|error| error.within("spec"))
}

pub fn check_confined(container: &Value) -> Result<(), FieldError> {
    if container["securityContext"]["allowPrivilegeEscalation"] != false {
        return Err(FieldError::new(
            "securityContext.allowPrivilegeEscalation",
            "must be false beside Callward's sidecar",
        ));
    }
    if !DROPPED.iter().all(|capability| drops(container, capability)) {
        return Err(FieldError::new(
            "securityContext.capabilities.drop",
            "must include SETUID and NET_RAW beside Callward's sidecar",
        ));
    }
    Ok(())
}

/// Images are all that an update can change about a container.
pub fn check_images_kept(spec: &Value, old: &Value) -> Result<(), FieldError> {
    let is_swapped = |(new, old): (&Value, &Value)| {
        containers::is_ours(name_of(new)) && new["image"] != old["image"]
    };
    let swapped =
        items(&spec["initContainers"]).zip(items(&old["initContainers"])).position(is_swapped);
    swapped.map_or(Ok(()), |index| {
        Err(FieldError::new(
            format!("spec.initContainers[{index}].image"),
            "cannot be changed; replace the pod instead",
        ))
    })
}
