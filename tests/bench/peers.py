"""The upstream and the proxies that the sidecar is compared with: each writes its configuration
into a folder and gives the command that runs it with one worker."""

import json
from pathlib import Path

from bench.workloads import ALLOWED_TOOL, ALLOWED_TOOLS, Workload
from support.locations import CACHE
from support.processes import Command

UPSTREAM_REPLY = (
    '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"42 rows"}],"isError":false}}'
)
LARGEST_BODY = 2 << 20


def _nginx(folder: Path, name: str, http: str) -> Command:
    # Spool folders of its own, so that it needs no root.
    spools = " ".join(
        f"{use}_temp_path spool;" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / f"{name}.conf").write_text(f"""
        daemon off; master_process off; pid {name}.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{ access_log off; keepalive_requests 100000000; {spools}
            client_max_body_size 0; client_body_buffer_size {LARGEST_BODY}; {http} }}
    """)
    return ["nginx", "-e", "stderr", "-p", folder, "-c", f"{name}.conf"]


def upstream(folder: Path, port: int, reads_body: bool) -> Command:
    reply = f"return 200 '{UPSTREAM_REPLY}';"
    # `return` answers before a large body has arrived, which makes proxies drop the connection.
    # A mirror has nginx read the body first, and the missing file then leads to the reply.
    after_body = f"""
        location / {{ mirror /discard; root absent; log_not_found off; error_page 404 = @reply; }}
        location = /discard {{ return 204; }}
        location @reply {{ {reply} }}
    """
    locations = after_body if reads_body else f"location / {{ {reply} }}"
    server = f"server {{ listen 127.0.0.1:{port} backlog=4096; default_type application/json; {locations} }}"
    return _nginx(folder, "upstream", server)


def nginx(folder: Path, port: int, upstream_port: int, _: Workload) -> Command:
    """No policy and no log: the practical floor."""
    http = f"""
        upstream tools {{ server 127.0.0.1:{upstream_port}; keepalive 128; keepalive_requests 100000000; }}
        server {{ listen 127.0.0.1:{port};
            proxy_http_version 1.1; proxy_set_header Connection "";
            location / {{ proxy_pass http://tools; }} }}
    """
    return _nginx(folder, "nginx", http)


def haproxy(folder: Path, port: int, upstream_port: int, workload: Workload) -> Command:
    """One ACL and no log."""
    by_name = f"req.body,json_query('$.params.name') -m str {ALLOWED_TOOL}"
    buffer = f"tune.bufsize {len(workload.body or b'') + 16384}" if workload.is_large else ""
    (folder / "haproxy.cfg").write_text(f"""
        global
            nbthread 1
            maxconn 400
            {buffer}
        defaults
            mode http
            timeout connect 5s
            timeout client 30s
            timeout server 30s
        frontend agents
            bind 127.0.0.1:{port}
            option http-buffer-request
            http-request deny unless {{ {by_name if workload.is_mcp else f"path_beg /{ALLOWED_TOOL}/"} }}
            default_backend tools
        backend tools
            http-reuse always
            server upstream 127.0.0.1:{upstream_port}\n""")
    return ["haproxy", "-f", folder / "haproxy.cfg"]


def _extension(name: str, message: str, **settings: object) -> dict[str, object]:
    kind = f"type.googleapis.com/envoy.extensions.{name}.v3.{message}"
    return {"name": f"envoy.{name}", "typed_config": {"@type": kind, **settings}}


def _address(port: int) -> dict[str, object]:
    return {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}


def _envoy_filters(workload: Workload) -> list[dict[str, object]]:
    tool_name = {"filter": "envoy.filters.http.mcp", "path": [{"key": "params"}, {"key": "name"}]}
    permissions = [
        {"metadata": {**tool_name, "value": {"string_match": {"exact": name}}}}
        if workload.is_mcp
        else {"url_path": {"path": {"prefix": f"/{name}/"}}}
        for name in ALLOWED_TOOLS
    ]
    policy = {"permissions": permissions, "principals": [{"any": True}]}
    limit = {"max_request_body_size": LARGEST_BODY} if workload.is_large else {}
    return [
        *([_extension("filters.http.mcp", "Mcp", **limit)] if workload.is_mcp else []),
        _extension("filters.http.rbac", "RBAC", rules={"action": "ALLOW", "policies": {"tools": policy}}),
        _extension("filters.http.router", "Router"),
    ]


def envoy(folder: Path, port: int, upstream_port: int, workload: Workload) -> Command:
    """MCP filter, RBAC over the tool names, and a JSON access log that is spared the disk."""
    fields = {
        "time": "%START_TIME%",
        "host": "%REQ(:AUTHORITY)%",
        "tool": "%DYNAMIC_METADATA(envoy.filters.http.mcp:params:name)%",
        "status": "%RESPONSE_CODE%",
        "detail": "%RESPONSE_CODE_DETAILS%",
        "ms": "%DURATION%",
    }
    log = _extension(
        "access_loggers.file", "FileAccessLog", path="/dev/null", log_format={"json_format": fields}
    )
    route = {"match": {"prefix": "/"}, "route": {"cluster": "tools"}}
    manager = _extension(
        "filters.network.http_connection_manager",
        "HttpConnectionManager",
        stat_prefix="agents",
        generate_request_id=False,
        route_config={"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        http_filters=_envoy_filters(workload),
        access_log=[log],
    )
    endpoints = [{"lb_endpoints": [{"endpoint": _address(upstream_port)}]}]
    resources = {
        "listeners": [{**_address(port), "filter_chains": [{"filters": [manager]}]}],
        "clusters": [
            {
                "name": "tools",
                "type": "STATIC",
                "connect_timeout": "1s",
                "load_assignment": {"cluster_name": "tools", "endpoints": endpoints},
            }
        ],
    }
    (folder / "envoy.json").write_text(json.dumps({"static_resources": resources}))
    options = ("--concurrency", "1", "--disable-hot-restart", "--log-level", "warn")
    return [CACHE / "envoy/envoy/_bin/envoy", "--config-path", folder / "envoy.json", *options]


PEERS = {"envoy": envoy, "haproxy": haproxy, "nginx": nginx}
