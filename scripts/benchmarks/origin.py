"""The nginx that every workload fetches from."""

import os

from support.client import Client

from .lab import GIB, KIB, MIB, Lab, program

# Several addresses, so that a workload that opens 100,000 connections doesn't run out of ports.
ADDRESSES = [f"127.0.0.{last}" for last in range(1, 33)]
SMALL_BODY = b"x" * (KIB - 1) + b"."

# What the origin and the nginx proxy have in common. It leaves the http block open.
NGINX_PREAMBLE = """
daemon off;
master_process off;
pid nginx{port}.pid;
error_log stderr crit;
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    keepalive_requests 1000000000;
    keepalive_timeout 10m;
"""

SERVER = """
    sendfile on;
    tcp_nopush on;
    open_file_cache max=8;
    server {{
        {plain_listeners}
        listen 127.0.0.1:{tls_port} ssl backlog=4096;
        listen 127.0.0.1:{h2_port} http2 backlog=4096;
        listen 127.0.0.1:{h2_tls_port} ssl http2 backlog=4096;
        ssl_certificate {cert_file};
        ssl_certificate_key {key_file};
        ssl_protocols TLSv1.2 TLSv1.3;
        root .;
        location = /small {{ return 200 {small_body}; }}
        location = /status {{ stub_status; }}
    }}
}}
"""


def start_nginx(lab: Lab, port: int, connections: int, rest: str, core: str) -> int:
    """Starts an nginx whose http block ends with `rest`, and returns its process id."""
    text = NGINX_PREAMBLE.format(port=port, connections=connections) + rest
    config = lab.write(f"nginx{port}.conf", text)
    command = [program("nginx"), "-p", str(lab.folder), "-c", str(config), "-e", "stderr"]
    return lab.serve(command, port, core).pid


class Origin:
    """Serves /small (1 KiB), /large (1 MiB) and /huge (1 GiB) over HTTP/1.1, TLS and HTTP/2."""

    def __init__(self, lab: Lab) -> None:
        self.port, self.tls_port, self.h2_port, self.h2_tls_port = (
            lab.free_port() for _ in range(4))
        (lab.folder / "large").write_bytes(os.urandom(MIB))
        os.truncate(lab.write("huge", ""), GIB)
        cert_file, key_file = lab.ca.issue()
        listeners = (f"listen {address}:{self.port} backlog=4096;" for address in ADDRESSES)
        server = SERVER.format(plain_listeners=" ".join(listeners), tls_port=self.tls_port,
                               h2_port=self.h2_port, cert_file=cert_file, key_file=key_file,
                               h2_tls_port=self.h2_tls_port, small_body=SMALL_BODY.decode())
        self.pid = start_nginx(lab, self.port, 16384, server, lab.load_core)
        self._status = lab.cleanup.enter_context(Client(self.port))
        self._status_requests = 0

    def requests(self) -> int:
        """How many requests it has received, by its own count."""
        self._status_requests += 1
        status = self._status.get(f"http://127.0.0.1:{self.port}/status").text
        return int(status.splitlines()[2].split()[2]) - self._status_requests
