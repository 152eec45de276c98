"""Never slower than direct: an intercepted call that finds the pool empty, over real delay."""

import contextlib
import itertools
import os
import ssl
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from support.distant_hosts import DistantHosts

from .figures import Figure, Row, ratio_at_most
from .lab import Lab, program, progress
from .origin import Origin
from .proxies import keepwarm_with

TABLE = "Time per curl call that finds the pool empty, ms"
LINK_DELAYS = (0.020, 0.100)
IDLE_TIMEOUT = 0.05
# With other groups than nginx has, a direct call would take one more round trip.
CURL_ENV = {"LC_ALL": "C", "OPENSSL_CONF": str(Path(__file__).with_name("openssl.cnf"))}


def empty_pool(lab: Lab, _: Origin) -> Iterator[Row]:
    if os.geteuid() != 0:
        progress("cold: a link with real delay needs root, so it is left out")
        return
    folder = lab.folder / "cold-ca"
    subprocess.run([lab.options.binary, "ca", "init", "--dir", folder, "*.example.test"],
                   check=True, capture_output=True)
    # curl parses all of the system's roots while it waits for the server's handshake.
    roots = lab.write("cold-roots.pem", "".join(Path(file).read_text() for file in (
        ssl.get_default_verify_paths().openssl_cafile, lab.ca.file, folder / "ca.pem")))
    for delay in LINK_DELAYS:
        with contextlib.closing(DistantHosts(delay)) as hosts, lab.scope():
            yield from _rows(lab, hosts, f"{delay * 1000:.0f} ms each way", folder, roots)


def _rows(lab: Lab, hosts: DistantHosts, link: str, ca: Path, roots: Path) -> Iterator[Row]:
    port = lab.free_port()
    lab.cleanup.enter_context(contextlib.closing(
        hosts.nginx(lab.folder / f"cold{port}", port, lab.ca, True, "")))
    proxy = keepwarm_with(lab, {
        "ca": {"cert_file": str(ca / "ca.pem"), "key_file": str(ca / "ca.key")},
        "upstreams": [{"match": "*.example.test", "intercept": True,
                       "connect_to": f"{hosts.FAR}:{port}", "tls": {"ca_file": lab.ca.file},
                       "idle_timeout": f"{IDLE_TIMEOUT * 1000:.0f}ms"}]})

    def call(host: str, *way: str) -> Figure:
        time.sleep(3 * IDLE_TIMEOUT)
        said = subprocess.run(
            [program("curl"), "-q", "-so", "/dev/null", "--max-time", "30", "--cacert", roots,
             "-w", "%{time_total} %{http_code} %{certs}", *way, f"https://{host}.example.test/"],
            capture_output=True, text=True, env=CURL_ENV).stdout
        seconds, status, certificates = said.split(" ", 2)
        is_right = status == "200" and ("keepwarm" in certificates) == ("-x" in way)
        return Figure([float(seconds) * 1000], int(not is_right))

    for name, names in (("the first call to a host", (f"new{n}" for n in itertools.count())),
                        ("a later call", itertools.repeat("new0"))):
        times = lab.interleave({
            "Direct": lambda: call("api", "--connect-to", f"::{hosts.FAR}:{port}"),
            "Intercepted": lambda: call(next(names), "-x", f"http://127.0.0.1:{proxy.port}")}, 3)
        yield Row(TABLE, f"{link}, {name}", times,
                  ratio_at_most(times["Intercepted"], times["Direct"], 1.05, "direct"))
