"""What real apps gain, with the system's real roots: the time and CPU of one HTTPS call.

Each way to the origin has a signer of its own, and the app trusts no other way's. So a call that
took another way, such as a tunnel, fails.
"""

import contextlib
import functools
import os
import resource
import shlex
import signal
import ssl
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from support.certs import Authority
from support.client import Client
from support.distant_hosts import DistantHosts

from .figures import Figure, Row, at_most, ratio_at_most
from .lab import BenchError, Lab, program, progress
from .origin import SMALL_BODY, Origin, start_nginx
from .proxies import Setup, haproxy, keepwarm_with

TIME_TABLE = "An app's HTTPS call over a 20 ms round trip: time, ms"
CPU_TABLE = "An app's HTTPS call over a 20 ms round trip: the app's CPU, ms"
START_TABLE = "Starting `exec` with a CA, ms"
LINK_DELAY = 0.010
CALLS = 5
FAR = DistantHosts.FAR

Variables = dict[str, str]
Timing = tuple[float, float]  # the seconds that passed, and those of CPU

ORIGIN = """
    server {{
        listen {address}:{port} ssl;
        ssl_certificate {cert_file};
        ssl_certificate_key {key_file};
        ssl_protocols TLSv1.3;
        return 200 {body};
    }}
}}
"""
FPM = """
[global]
error_log = /dev/stderr
[www]
listen = 127.0.0.1:{port}
pm = static
pm.max_children = 1
"""
WEB_SERVER = """
    server {{
        listen 127.0.0.1:{port};
        location / {{
            fastcgi_pass 127.0.0.1:{fpm_port};
            fastcgi_param SCRIPT_FILENAME {page};
            fastcgi_param REQUEST_METHOD GET;
            fastcgi_param URL {url};
        }}
    }}
}}
"""
PAGE = """<?php
function cpu() {
    $used = getrusage();
    return $used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']
        + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1e6;
}
[$start, $cpu] = [hrtime(true), cpu()];
$curl = curl_init($_SERVER['URL']);
curl_setopt_array($curl, [CURLOPT_RETURNTRANSFER => true, CURLOPT_FAILONERROR => true]);
curl_exec($curl) or exit(curl_error($curl));
unset($curl);
echo (hrtime(true) - $start) / 1e9, ' ', cpu() - $cpu;
"""
PYTHON = """
import sys, time, {module}
for _ in range({calls}):
    start, cpu = time.monotonic(), time.process_time()
    {call}
    print(time.monotonic() - start, time.process_time() - cpu)
"""


@dataclass(frozen=True)
class Way:
    url: str
    variables: Variables


@dataclass(frozen=True)
class Cost:
    time: Figure
    cpu: Figure

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.time + other.time, self.cpu + other.cpu)


def real_apps(lab: Lab, _: Origin) -> Iterator[Row]:
    if os.geteuid() != 0:
        progress("apps: a link with real delay needs root, so it is left out")
        return
    apps: dict[str, Callable[[Way], Callable[[], list[Timing]]]] = {
        "php-curl in php-fpm": functools.partial(_php_fpm, lab),
        "curl, the whole process": lambda way: lambda: [
            _run([program("curl"), "-qsSfo", "/dev/null", way.url], way.variables)
            for _ in range(CALLS)],
        "Python requests": functools.partial(
            _python, "requests", "requests.get(sys.argv[1]).raise_for_status()"),
        "Python urllib": functools.partial(
            _python, "urllib.request", "urllib.request.urlopen(sys.argv[1]).read()")}
    with contextlib.closing(DistantHosts(LINK_DELAY)) as hosts, lab.scope():
        ways = _ways(lab, hosts)
        for label, start in apps.items():
            costs = lab.interleave({name: functools.partial(_cost, start(way))
                                    for name, way in ways.items()})
            for table, limit, figures in (
                    (TIME_TABLE, 0.40, {name: cost.time for name, cost in costs.items()}),
                    (CPU_TABLE, 0.30, {name: cost.cpu for name, cost in costs.items()})):
                verdict = ratio_at_most(figures["`exec`"], figures["Direct"], limit, "direct")
                yield Row(table, label, figures,
                          verdict if label.startswith("php") else verdict.for_reference())


def exec_start(lab: Lab, origin: Origin) -> Iterator[Row]:
    options, _ = _daemon(lab, origin.tls_port)

    def start() -> Figure:
        seconds, _ = _run([str(lab.options.binary), "exec", "-q", *options, "true"], _user(lab))
        return Figure([seconds * 1e3])

    def start_afresh() -> Figure:
        for cache in lab.folder.glob("app-files/*.json"):
            cache.unlink()
        return start()

    yield Row(START_TABLE, "After the roots change", lab.interleave({"keepwarm": start_afresh}))
    usual = lab.interleave({"keepwarm": start}, 10)
    yield Row(START_TABLE, "Otherwise", usual, at_most(usual["keepwarm"], 10, "ms"))


def _user(lab: Lab) -> Variables:
    """The environment of a user who has no trust settings."""
    return {"PATH": "/usr/bin:/bin", "HOME": str(lab.folder),
            "OPENSSL_CONF": os.environ.get("OPENSSL_CONF", "")}


def _daemon(lab: Lab, origin_port: int) -> tuple[list[str], Path]:
    """Starts a daemon that intercepts FAR. Gives the options for `exec`, and the root."""
    root, ca = lab.folder / "apps-root", lab.folder / "apps-ca"
    subprocess.run([lab.options.binary, "ca", "init", "--root", root, "--dir", ca, FAR],
                   check=True, capture_output=True)
    admin = lab.free_port()
    keepwarm_with(lab, {
        "admin": admin, "ca": {"cert_file": str(ca / "ca.pem"), "key_file": str(ca / "ca.key")},
        "upstreams": [{"match": f"{FAR}:{origin_port}", "intercept": True,
                       "tls": {"ca_file": lab.ca.file}}]})
    return ["--admin", str(admin), "--dir", str(lab.folder / "app-files")], root / "root.pem"


def _ways(lab: Lab, hosts: DistantHosts) -> dict[str, Way]:
    port = lab.free_port()
    cert_file, key_file = lab.ca.issue(FAR, "localhost")
    with hosts.on_other_host():
        start_nginx(lab, port, 1024, f"server {{ listen 127.0.0.1:{port}; }}" + ORIGIN.format(
            address=FAR, port=port, cert_file=cert_file, key_file=key_file,
            body=SMALL_BODY.decode()), lab.proxy_core)
    url = f"https://{FAR}:{port}/"
    system = Path(ssl.get_default_verify_paths().openssl_cafile)
    options, root = _daemon(lab, port)

    def steered(own: Variables) -> Way:
        printed = subprocess.check_output(
            [lab.options.binary, "env", "--format", "systemd", *options], env=own, text=True)
        return Way(url, own | dict(word.split("=", 1) for word in shlex.split(printed)))

    ways = {"Direct": Way(url, _trusting(lab, system, Path(lab.ca.file))),
            "Direct, small file": Way(url, _trusting(lab, Path(lab.ca.file))),
            "`exec`": steered(_user(lab)),
            "`exec`, small file": steered(_trusting(lab, root))}
    if "HAProxy" in lab.options.contenders:
        signer = Authority(lab.folder / "apps-peer")
        pem = lab.write("apps-peer.pem", "".join(Path(file).read_text() for file in signer.issue()))
        peer = haproxy(lab, Setup(port, "tls", certificate=pem, address=FAR))
        near = f"https://127.0.0.1:{peer.port}/"
        ways |= {"HAProxy": Way(near, _trusting(lab, system, Path(signer.file))),
                 "HAProxy, small file": Way(near, _trusting(lab, Path(signer.file)))}
    return ways


def _trusting(lab: Lab, *files: Path) -> Variables:
    """The environment in which every app's CA file holds these."""
    folder = lab.folder / f"apps-{files[-1].parent.name}-{len(files)}"
    folder.mkdir(exist_ok=True)
    bundle = folder / "bundle.pem"
    bundle.write_text("".join(file.read_text() for file in files))
    (folder / "trust.ini").write_text(f"curl.cainfo = {bundle}\n")
    return {**_user(lab), "PHP_INI_SCAN_DIR": f":{folder}", **dict.fromkeys(
        ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"), str(bundle))}


def _cost(calls: Callable[[], list[Timing]]) -> Cost:
    """The median leaves out a first call that warms the pool."""
    return Cost(*(Figure([statistics.median(seconds) * 1e3]) for seconds in zip(*calls())))


def _timing(text: str) -> Timing:
    try:
        seconds, cpu = map(float, text.split())
    except ValueError:
        raise BenchError(f"a call failed: {text}") from None
    return seconds, cpu


def _run(command: Sequence[str], variables: Variables) -> Timing:
    def cpu() -> float:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime

    start, cpu_before = time.monotonic(), cpu()
    subprocess.run(command, env=variables, check=True)
    return time.monotonic() - start, cpu() - cpu_before


def _python(module: str, call: str, way: Way) -> Callable[[], list[Timing]]:
    command = ["/usr/bin/python3", "-c", PYTHON.format(module=module, call=call, calls=CALLS),
               way.url]
    return lambda: [_timing(line) for line in subprocess.check_output(
        command, env=way.variables, text=True).splitlines()]


def _php_fpm(lab: Lab, way: Way) -> Callable[[], list[Timing]]:
    version = subprocess.check_output(
        [program("php"), "-r", "echo PHP_MAJOR_VERSION, '.', PHP_MINOR_VERSION;"], text=True)
    fpm_port, port = lab.free_port(), lab.free_port()
    fpm = lab.serve(["env", "-i", *(f"{name}={value}" for name, value in way.variables.items()),
                     program(f"php-fpm{version}"), "--nodaemonize", "--allow-to-run-as-root",
                     "--fpm-config", lab.write(f"fpm{fpm_port}.conf", FPM.format(port=fpm_port))],
                    fpm_port, lab.load_core)
    # It leads a process group, and its worker would outlive it.
    lab.cleanup.callback(os.killpg, fpm.pid, signal.SIGKILL)
    start_nginx(lab, port, 64, WEB_SERVER.format(
        port=port, fpm_port=fpm_port, page=lab.write("page.php", PAGE), url=way.url), lab.load_core)

    def load() -> Timing:
        with Client(port) as client:
            return _timing(client.get("/", headers={"Host": "localhost"}).text)
    return lambda: [load() for _ in range(CALLS)]
