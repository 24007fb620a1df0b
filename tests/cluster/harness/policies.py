"""ToolPolicies for the test servers, and their status."""

import secrets

from .kubectl import Manifest, Namespace, manifest
from .pods import Pod, pod, start
from .servers import Servers
from .waiting import eventually


def policy(name: str, app: str = "", **spec: object) -> Manifest:
    """Selects the pods with the label `app`, which defaults to the policy's name."""
    selector = {"matchLabels": {"app": app or name}}
    defaults = {"podSelector": selector, "approval": {"hold": "0s"}}
    return manifest("ToolPolicy", name, "callward.dev/v1alpha1", spec={**defaults, **spec})


def server(name: str, url: str, tools: list[Manifest], **fields: object) -> Manifest:
    defaults = {"protocol": "http", "dataClass": "internal"}
    return {"name": name, "url": url, "tools": tools, **defaults, **fields}


def rest_server(name: str, url: str, **fields: object) -> Manifest:
    """In production GET is allowed, PUT escalated and DELETE denied. In staging all three pass."""
    tools = [
        {"name": "get_record", "method": "GET", "path": "/records/{id}"},
        {"name": "put_record", "method": "PUT", "path": "/records/{id}"},
        {"name": "delete_record", "method": "DELETE", "path": "/records/{id}"},
    ]
    return server(name, url, tools, **fields)


def standard(servers: Servers, name: str = "agent", **spec: object) -> Manifest:
    """Declares every tool server, and passes the model provider through."""
    tls = {"ca": servers.private_ca}
    mcp_tools = [
        {"name": "read_record", "action": "read"},
        {"name": "delete_record", "action": "delete"},
    ]
    git_tools = [
        {"name": "list_refs", "method": "GET", "path": "/repo.git/info/refs"},
        {"name": "fetch", "method": "POST", "path": "/repo.git/git-upload-pack", "action": "read"},
        {"name": "push", "method": "POST", "path": "/repo.git/git-receive-pack"},
    ]
    wanted = policy(
        name,
        servers=[
            rest_server("rest", servers.rest),
            rest_server("secure", servers.secure, tls=tls),
            server("mcp", servers.mcp, mcp_tools, protocol="mcp"),
            server("git", servers.git, git_tools, tls=tls),
        ],
        passthrough=[{"host": servers.host("provider"), "port": p} for p in (8080, 8443, 9443)],
    )
    wanted["spec"].update(spec)
    return wanted


def await_status(namespace: Namespace, name: str, **expected: object) -> Manifest:
    """Waits until the status describes the policy's latest edit and has the expected values."""
    status: Manifest = {}

    def matches() -> bool:
        nonlocal status
        stored = namespace.get("toolpolicy", name)
        status = stored.get("status", {})
        wanted = {"observedGeneration": stored["metadata"]["generation"], **expected}
        return all(status.get(field) == value for field, value in wanted.items())

    try:
        eventually(matches, f"policy {name} to show {expected}")
    except TimeoutError as error:
        error.add_note(f"last status: {status}")
        raise
    return status


def enact(namespace: Namespace, wanted: Manifest) -> Manifest:
    """Applies a policy and waits until the operator knows it, so that new pods get a sidecar."""
    namespace.apply(wanted)
    return await_status(namespace, wanted["metadata"]["name"])


def protect(namespace: Namespace, wanted: Manifest, *containers: Manifest) -> Pod:
    """Enacts a policy and starts a pod of the same name under it."""
    enact(namespace, wanted)
    return start(namespace, pod(wanted["metadata"]["name"], *containers))


def await_edit(agent: Pod, servers: Servers) -> None:
    """Shows that a pod under the standard policy still follows edits, with one that changes no decision."""
    rule = {"name": f"edit-{secrets.token_hex(4)}", "match": {"methods": ["PATCH"]}, "decision": "deny"}
    agent.namespace.apply(standard(servers, agent.name, rules=[rule]))
    await_status(agent.namespace, agent.name, upToDatePods=1)
