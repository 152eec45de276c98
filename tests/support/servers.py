"""Apache httpd, gunicorn and nghttpd as origins."""

import os
import re

from .real_server import RealServer, Served

APACHE_CONFIG = """
ServerName localhost
Listen 127.0.0.1:{port}
PidFile httpd.pid
ErrorLog error.log
CustomLog access.log "%{{remote}}p %H %m %U %>s"
DocumentRoot www
{modules}
StartServers 1
{user}
{directives}
"""


class Apache(RealServer):
    """It never serves as root, so `folder` must be one that any user can read."""

    def __init__(self, folder, port, directives=""):
        super().__init__(folder, port)
        (folder / "httpd.conf").write_text(APACHE_CONFIG.format(
            port=port, directives=directives,
            user="User nobody\nGroup nogroup" if os.geteuid() == 0 else "",
            modules="\n".join(f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so"
                              for name in ("mpm_event", "authz_core", "filter", "deflate"))))
        # Apache signals its whole process group when it stops.
        self.start("apache2", "-d", folder, "-f", "httpd.conf", "-DFOREGROUND",
                   start_new_session=True)


ECHO_APP = """
def application(environ, start_response):
    start_response("200 OK", [])
    return iter([b"echo:", environ["wsgi.input"].read()])
"""


class Gunicorn(RealServer):
    """Answers "echo:" and the request's body, with no length."""

    def __init__(self, folder, port, *options):
        super().__init__(folder, port)
        (self.root / "echo.py").write_text(ECHO_APP)
        self.start("gunicorn", "--bind", self.authority, "--access-logfile", self.log,
                   "--access-logformat", "%({remote_port}e)s %(H)s %(m)s %(U)s %(s)s",
                   "--graceful-timeout", "1", *options, "echo", cwd=self.root)


class Nghttpd(RealServer):
    """Answers a POST or PUT with its body. Its log gives only `connection` and `target`."""

    def __init__(self, folder, port, *options, ca=None):
        super().__init__(folder, port, tls=bool(ca))
        credentials = reversed(ca.issue()) if ca else ["--no-tls"]
        with open(self.log, "w") as log:
            self.start("nghttpd", "--verbose", "--echo-upload", "--address=127.0.0.1",
                       f"--htdocs={self.root}", *options, str(port), *credentials, stdout=log)

    def read_log(self):
        paths = re.findall(r"^\[id=(\d+)\].* :path: (\S+)\n", self.log.read_text(), re.MULTILINE)
        return [Served(connection, "HTTP/2.0", None, path, None) for connection, path in paths]
