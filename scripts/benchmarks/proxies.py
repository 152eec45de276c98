"""keepwarm at its defaults, and its peers at their best."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .lab import Lab, Process, program
from .origin import start_nginx

NO_PROXY = "No proxy"

Protocol = Literal["plain", "tls", "h2", "h2-tls"]


@dataclass(frozen=True)
class Setup:
    """Where a proxy forwards to, and what a peer is tuned for."""

    port: int
    protocol: Protocol = "plain"
    large_bodies: bool = False
    chunked: bool = False
    paced: bool = False  # each piece of a body must be passed on as it comes
    log: bool = False
    clients: int = 512
    pool_size: int | None = None  # with a queue for every client; keepwarm and HAProxy only
    certificate: Path | None = None  # with its key, to end TLS with; HAProxy and nginx only
    http2_apps: bool = False
    tickets: bool = False
    address: str = "127.0.0.1"  # another is for HAProxy only

    def url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    @property
    def has_tls(self) -> bool:
        return self.protocol.endswith("tls")

    @property
    def has_http2(self) -> bool:
        return self.protocol.startswith("h2")


def keepwarm_with(lab: Lab, settings: dict[str, Any]) -> Process:
    port = lab.free_port()
    config = {"listen": port, "admin": lab.free_port(), "dns": {"servers": [lab.dns.address]},
              **settings}
    file = lab.write(f"keepwarm{port}.yaml", json.dumps(config, indent=1))
    return lab.serve([lab.options.binary, "-c", file], port, lab.proxy_core)


def log_settings(lab: Lab, setup: Setup) -> dict[str, Any]:
    return {"log": {"access": str(lab.folder / "access.log")}} if setup.log else {}


def keepwarm(lab: Lab, setup: Setup) -> Process:
    defaults: dict[str, Any] = {}
    if setup.has_tls:
        defaults |= {"scheme": "https", "tls": {"ca_file": lab.ca.file}}
    if setup.has_http2:
        defaults |= {"http_version": 2}
    if setup.pool_size:
        defaults |= {"max_per_route": setup.pool_size, "max_pending": setup.clients}
    return keepwarm_with(lab, {"defaults": defaults, **log_settings(lab, setup)})


HAPROXY = """
global
    nbthread 1
    maxconn {clients}
    no strict-limits  # it budgets two descriptors a client, which no workload needs
    tune.pipesize 1048576
    {tuning}
defaults
    mode http
    timeout connect 10s
    timeout client 10m
    timeout server 10m
    http-reuse always
    {options}
listen proxy
    bind 127.0.0.1:{port} defer-accept backlog 4096 {tls}
    server origin {address}:{origin_port} pool-max-conn -1 pool-purge-delay 1h {server}
"""
HAPROXY_LOG = """log stdout format raw local0
    log-format '{"time":"%t","client":"%ci:%cp","method":"%HM","route":"%b","address":"%si:%sp",\
"path":"%HPO","status":%ST,"error":"%ts","bytes_in":%U,"bytes_out":%B,"retried":%rc,"wait_ms":%Tw,\
"connect_ms":%Tc,"first_byte_ms":%Tr,"total_ms":%Ta}'"""


def haproxy(lab: Lab, setup: Setup) -> Process:
    port = lab.free_port()
    verified = f"ssl verify required ca-file {lab.ca.file} verifyhost localhost"
    server = {"plain": "", "h2": "proto h2", "tls": verified, "h2-tls": f"{verified} alpn h2"}
    limit = f" maxconn {setup.pool_size}" if setup.pool_size else ""
    tuning, options, tls = [], [HAPROXY_LOG] * setup.log, ""
    if setup.certificate:
        tls = f"ssl crt {setup.certificate}" + " alpn h2" * setup.http2_apps
    if setup.certificate and not setup.tickets:
        tls += " no-tls-tickets"
        tuning += ["tune.ssl.cachesize 0"]
    if setup.paced:
        options += ["option http-no-delay"]  # or it has the kernel hold small pieces back
    if setup.large_bodies and setup.protocol == "plain" and not setup.chunked:
        options += ["option splice-request", "option splice-response"]
    elif setup.large_bodies:
        tuning += ["tune.bufsize 262144", "tune.h2.initial-window-size 1048576"]
    file = lab.write(f"haproxy{port}.cfg", HAPROXY.format(
        port=port, address=setup.address, origin_port=setup.port, clients=setup.clients + 64,
        tls=tls, tuning="\n    ".join(tuning), options="\n    ".join(options),
        server=server[setup.protocol] + limit))
    return lab.serve([program("haproxy"), "-db", "-f", file], port, lab.proxy_core)


NGINX = """
    {log_format}
    upstream origin {{
        server 127.0.0.1:{origin_port};
        keepalive 128;
        keepalive_requests 1000000000;
        keepalive_timeout 10m;
    }}
    server {{
        listen 127.0.0.1:{port} deferred backlog=4096 {tls};
        location / {{
            proxy_pass {scheme}://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate {ca_file};
            {buffers}
            {log}
        }}
    }}
}}
"""
NGINX_TLS = """ssl {http2};
        ssl_certificate {pem};
        ssl_certificate_key {pem};
        ssl_protocols TLSv1.3;
        ssl_session_tickets {tickets}"""
NGINX_LARGE_BODIES = """proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;
            proxy_request_buffering off; client_body_buffer_size 256k; client_max_body_size 0;"""
NGINX_LOG = """log_format json escape=json '{"time":"$time_iso8601",\
"client":"$remote_addr:$remote_port","method":"$request_method","route":"$host",\
"address":"$upstream_addr","path":"$uri","trace_id":"$http_traceparent","status":$status,\
"bytes_in":$request_length,"bytes_out":$body_bytes_sent,"connect_ms":$upstream_connect_time,\
"first_byte_ms":$upstream_header_time,"total_ms":$request_time}';"""


def nginx(lab: Lab, setup: Setup) -> Process:
    port = lab.free_port()
    tls = NGINX_TLS.format(pem=setup.certificate, http2="http2" * setup.http2_apps,
                           tickets="on" if setup.tickets else "off")
    server = NGINX.format(port=port, origin_port=setup.port, ca_file=lab.ca.file,
                          scheme="https" if setup.has_tls else "http",
                          tls=tls if setup.certificate else "",
                          buffers=NGINX_LARGE_BODIES * setup.large_bodies, log_format=NGINX_LOG,
                          log="access_log nginx.log json buffer=64k flush=1s;" * setup.log)
    # nginx closes idle clients once under a sixteenth of its connections are free.
    return Process(start_nginx(lab, port, setup.clients * 9 // 8 + 256, server, lab.proxy_core),
                   port)


SQUID = """
http_port 127.0.0.1:{port}
http_access allow all
cache_peer 127.0.0.1 parent {origin_port} 0 originserver no-query no-digest no-netdb-exchange {tls}
never_direct allow all
cache deny all
cache_mem 0
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
visible_hostname localhost
dns_nameservers 127.0.0.1
udp_incoming_address 127.0.0.1
max_filedescriptors {descriptors}
read_ahead_gap 256 KB
server_pconn_for_nonretriable allow all
"""


def squid(lab: Lab, setup: Setup) -> Process:
    port = lab.free_port()
    # Debian's Squid, on GnuTLS, fails every request to this origin over TLS 1.3.
    tls = f"tls tls-cafile={lab.ca.file} ssldomain=localhost tls-options=NORMAL:-VERS-TLS1.3"
    file = lab.write(f"squid{port}.conf", SQUID.format(
        port=port, origin_port=setup.port, tls=tls if setup.protocol == "tls" else "",
        descriptors=setup.clients * 3 // 2 + 1024))
    return lab.serve([program("squid"), "-N", "-d1", "-f", file], port, lab.proxy_core)


PROXIES: dict[str, Callable[[Lab, Setup], Process]] = {
    "keepwarm": keepwarm, "HAProxy": haproxy, "nginx": nginx, "Squid": squid}


def start_proxies(lab: Lab, setup: Setup, tuned_only: bool = False) -> dict[str, Process]:
    """Starts each chosen proxy that can do what the set-up asks."""
    is_able = {"keepwarm": not setup.certificate, "HAProxy": True,
               "nginx": not (setup.has_http2 or setup.pool_size),
               "Squid": not (tuned_only or setup.has_http2 or setup.pool_size or setup.certificate
                             or setup.log)}
    return {name: start(lab, setup) for name, start in PROXIES.items()
            if is_able[name] and name in lab.options.contenders}
