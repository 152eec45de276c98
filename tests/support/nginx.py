"""A real nginx as an origin."""

import collections
import shutil
import subprocess

from .ports import accepts
from .waiting import PATIENCE, wait_until

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1024; }}
http {{
    log_format served '$connection $server_protocol $request_method $request_uri $status';
    access_log access.log served;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 0;
    server {{
        listen 127.0.0.1:{port} {flags};
        ssl_certificate {cert_file};
        ssl_certificate_key {key_file};
        ssl_protocols TLSv1.2 TLSv1.3;
        root www;
        location = / {{ return 200 ok; }}
        {directives}
    }}
}}
"""

Served = collections.namedtuple("Served", "connection protocol method target status")


class Nginx:
    """Answers 200 "ok" to any method at /, and serves the files that a test puts in `root`.

    `directives` go into its server block. It has `port`, `authority`, `route` and `url`, as a
    scripted origin has.
    """

    def __init__(self, folder, port, ca, tls=False, http2=False, directives=""):
        self.port, self.root, self._log = port, folder / "www", folder / "access.log"
        self.authority = f"127.0.0.1:{port}"
        self.route = f"{'https' if tls else 'http'}://{self.authority}"
        self.url = self.route + "/"
        self.root.mkdir(parents=True)
        cert_file, key_file = ca.issue()
        (folder / "nginx.conf").write_text(CONFIG.format(
            port=port, flags="ssl " * tls + "http2" * http2, cert_file=cert_file,
            key_file=key_file, directives=directives))
        self.process = subprocess.Popen([shutil.which("nginx") or "/usr/sbin/nginx",
                                         "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        wait_until(lambda: accepts(port) or self.process.poll() is not None)
        assert self.process.poll() is None, "nginx did not start"

    def served(self, count=0):
        """nginx's own log, once it holds `count` requests."""
        wait_until(lambda: self._log.read_text().count("\n") >= count)
        return [Served(*line.split()) for line in self._log.read_text().splitlines()]

    def connections_used(self, count):
        """How many connections carried requests, once nginx has logged `count` of them."""
        return len({request.connection for request in self.served(count)})

    def close(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
