"""ClusterToolPolicies that reach one test's namespace and no other."""

from collections.abc import Iterator
from contextlib import contextmanager

from .kubectl import Manifest, Namespace, manifest


def guardrail(namespace: Namespace, **spec: object) -> Manifest:
    """It has the namespace's name."""
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}
    spec["namespaceSelector"] = selector
    return manifest("ClusterToolPolicy", namespace.name, "callward.dev/v1alpha1", spec=spec)


@contextmanager
def removed_afterwards(namespace: Namespace) -> Iterator[None]:
    try:
        yield
    finally:
        namespace.kubectl("delete", "clustertoolpolicy", namespace.name, "--ignore-not-found")
