"""A real nginx as an origin."""

from .real_server import RealServer

CONFIG = """
daemon off;
master_process {master};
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


class Nginx(RealServer):
    """Answers 200 "ok" to any method at /. `directives` go into its server block.

    If it is `reloadable`, SIGHUP reloads it, and `folder` must be one that any user can read.
    """

    def __init__(self, folder, port, ca, tls=False, http2=False, directives="", reloadable=False):
        super().__init__(folder, port, tls)
        cert_file, key_file = ca.issue()
        (folder / "nginx.conf").write_text(CONFIG.format(
            port=port, flags="ssl " * tls + "http2" * http2, cert_file=cert_file,
            key_file=key_file, directives=directives, master="on" if reloadable else "off"))
        self.start("nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr")
