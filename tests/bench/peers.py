"""The upstream and the proxies that the sidecar is compared with: each writes its configuration
into a folder and gives the command that runs it with one worker. For TLS, the folder must hold the
files of support.certificates."""

import json
from pathlib import Path

from bench.workloads import ALLOWED_TOOL, ALLOWED_TOOLS, TLS_HOST, Workload
from support.locations import CACHE
from support.processes import Command

UPSTREAM_REPLY = (
    '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"42 rows"}],"isError":false}}'
)
LARGEST_BODY = 2 << 20
PROGRESS = '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":%d}}'
EVENTS = [
    f"event: message\ndata: {message}\n\n"
    for message in (*(PROGRESS % step for step in range(9)), UPSTREAM_REPLY)
]


def _nginx(folder: Path, name: str, http: str, modules: str = "") -> Command:
    # Spool folders of its own, so that it needs no root.
    spools = " ".join(
        f"{use}_temp_path spool;" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / f"{name}.conf").write_text(f"""
        {modules} daemon off; master_process off; pid {name}.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{ access_log off; keepalive_requests 100000000; {spools}
            client_max_body_size 0; client_body_buffer_size {LARGEST_BODY}; {http} }}
    """)
    return ["nginx", "-e", "stderr", "-p", folder, "-c", f"{name}.conf"]


def upstream(
    folder: Path, port: int, reads_body: bool, listen: str = "", address: str = "127.0.0.1"
) -> Command:
    reply = f"return 200 '{UPSTREAM_REPLY}';"
    # `return` answers before a large body has arrived, which makes proxies drop the connection.
    # A mirror has nginx read the body first, and the missing file then leads to the reply.
    after_body = f"""
        location / {{ mirror /discard; root absent; log_not_found off; error_page 404 = @reply; }}
        location = /discard {{ return 204; }}
        location @reply {{ {reply} }}
    """
    locations = after_body if reads_body else f"location / {{ {reply} }}"
    tls = "ssl_certificate chain.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;" if listen else ""
    server = f"listen {address}:{port} {listen} backlog=4096; {tls} default_type application/json;"
    return _nginx(folder, "upstream", f"server {{ {server} {locations} }}")


def upstream_for(folder: Path, port: int, workload: Workload) -> Command:
    if workload.events:
        flush = "echo_flush;" if workload.events == "apart" else ""
        events = " ".join(f"echo -n '{event}'; {flush}" for event in EVENTS)
        location = f"location / {{ default_type text/event-stream; echo_read_request_body; {events} }}"
        module = "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;"
        return _nginx(folder, "upstream", f"server {{ listen 127.0.0.1:{port}; {location} }}", module)
    if workload.transport == "http2":
        return upstream(folder, port, True, "ssl http2")
    return upstream(folder, port, workload.is_large, "ssl" if workload.is_tls else "")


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
    """One ACL and no log. For passthrough it is in TCP mode, and the ACL is on the TLS name."""
    by_name = f"req.body,json_query('$.params.name') -m str {ALLOWED_TOOL}"
    buffer = f"tune.bufsize {len(workload.body or b'') + 16384}" if workload.is_large else ""
    allowed = by_name if workload.is_mcp else f"path_beg /{ALLOWED_TOOL}/"
    mode, reuse = "http", "http-reuse always"
    rules = f"option http-buffer-request\n http-request deny unless {{ {allowed} }}"
    if workload.transport == "passthrough":
        mode, reuse = "tcp", ""
        rules = (
            f"tcp-request inspect-delay 5s\n tcp-request content reject unless {{ req.ssl_sni {TLS_HOST} }}"
        )
    (folder / "haproxy.cfg").write_text(f"""
        global
            nbthread 1
            maxconn 400
            {buffer}
        defaults
            mode {mode}
            timeout connect 5s
            timeout client 30s
            timeout server 30s
        frontend agents
            bind 127.0.0.1:{port}
            {rules}
            default_backend tools
        backend tools
            {reuse}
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


def _envoy_tls(folder: Path, workload: Workload) -> tuple[dict[str, object], dict[str, object]]:
    """What the filter chain and the cluster need, to end TLS and to verify the upstream."""
    if not workload.is_tls:
        return {}, {}

    def socket(message: str, context: dict[str, object], **settings: object) -> dict[str, object]:
        protocols = ["h2" if workload.transport == "http2" else "http/1.1"]
        context |= {"alpn_protocols": protocols, "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"}}
        tls = _extension("transport_sockets.tls", message, common_tls_context=context, **settings)
        return {"transport_socket": tls}

    chain, key, ca = ({"filename": str(folder / name)} for name in ("chain.pem", "key.pem", "ca.pem"))
    own = {"certificate_chain": chain, "private_key": key}
    cluster = socket("UpstreamTlsContext", {"validation_context": {"trusted_ca": ca}}, sni=TLS_HOST)
    if workload.transport == "http2":
        name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
        http2 = {
            "@type": f"type.googleapis.com/{name}",
            "explicit_http_config": {"http2_protocol_options": {}},
        }
        cluster["typed_extension_protocol_options"] = {name: http2}
    return socket("DownstreamTlsContext", {"tls_certificates": [own]}), cluster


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
    chain_tls, cluster_tls = _envoy_tls(folder, workload)
    resources = {
        "listeners": [{**_address(port), "filter_chains": [{"filters": [manager], **chain_tls}]}],
        "clusters": [
            {
                "name": "tools",
                "type": "STATIC",
                "connect_timeout": "1s",
                "load_assignment": {"cluster_name": "tools", "endpoints": endpoints},
                **cluster_tls,
            }
        ],
    }
    (folder / "envoy.json").write_text(json.dumps({"static_resources": resources}))
    options = ("--concurrency", "1", "--disable-hot-restart", "--log-level", "warn")
    return [CACHE / "envoy/envoy/_bin/envoy", "--config-path", folder / "envoy.json", *options]


PEERS = {"envoy": envoy, "haproxy": haproxy, "nginx": nginx}
