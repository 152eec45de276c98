"""Every way in, with every kind of upstream and of body. curl makes the load."""

import functools
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace

from support.waiting import wait_until

from .cost import cost_rows
from .figures import Row, Verdict, against_better_peer
from .interception import Contender, start_ending_tls
from .lab import KIB, MIB, BenchError, Lab, program, progress
from .load import SPARE_SECONDS, Sample, measure
from .origin import Origin
from .proxies import Protocol, Setup, start_proxies
from .scripted_origin import HOST, Script, ScriptedOrigin

TABLE = "keepwarm's CPU, as a share of the better peer's"
WARM_SECONDS = 0.1
MAX_STARTS = 5
CURL_FAILED_INIT = 2


@dataclass(frozen=True)
class Path:
    app: str  # the HTTP version of an intercepted app; empty for a plain one
    upstream: Protocol


@dataclass(frozen=True)
class Traffic:
    script: Script
    clients: int
    log: bool = False


PATHS = {
    "Plain → plain": Path("", "plain"),
    "Plain → TLS": Path("", "tls"),
    "Plain → HTTP/2": Path("", "h2-tls"),
    "TLS → TLS": Path("1.1", "tls"),
    "TLS → HTTP/2": Path("1.1", "h2-tls"),
    "HTTP/2 → HTTP/2": Path("2", "h2-tls"),
}
TRAFFIC = {
    "1 KiB down": Traffic(Script(), 16),
    "1 KiB down, logged": Traffic(Script(), 16, log=True),
    "100 KiB down": Traffic(Script(100 * KIB), 8),
    "1 MiB down": Traffic(Script(MIB), 8),
    "64 KiB down, in 64-byte chunks": Traffic(Script(64 * KIB, chunk=64), 8),
    "1 MiB down, in 16 KiB chunks": Traffic(Script(MIB, chunk=16 * KIB), 8),
    "Server-sent events": Traffic(Script(20_000, chunk=100, paced=True), 8),
    "1 KiB up": Traffic(Script(upload=KIB), 16),
    "10 MiB up": Traffic(Script(upload=10 * MIB), 4),
    "10 MiB up, chunked": Traffic(Script(upload=10 * MIB, chunked_upload=True), 4),
}
# Every other cell may cost as much as the better peer.
LIMITS = {("10 MiB up", "Plain → plain"): 0.75, ("10 MiB up", "Plain → TLS"): 0.75,
          ("1 MiB down", "Plain → TLS"): 0.75}


def grid(lab: Lab, _: Origin) -> Iterator[Row]:
    for label in TRAFFIC:
        cells, met = {}, True
        for path in (path for path in PATHS if re.search(lab.options.cells, f"{label}: {path}")):
            costs = {name: sample.cost for name, sample in _compare(lab, label, path).items()}
            verdict = against_better_peer(costs, LIMITS.get((label, path), 1.0))
            cells[path] = verdict.result.partition("×")[0] if verdict else ""
            met = met and (not verdict or verdict.met)
            progress(f"{label}: {path}: {cells[path]}; µs: "
                     + ", ".join(f"{name} {cost}" for name, cost in costs.items()))
        if cells:
            yield Row(TABLE, label, cells, Verdict("", "each cell's limit", met))


def large_tls(lab: Lab, _: Origin) -> Iterator[Row]:
    """Some cells in full."""
    for title, *cell in (("1 MiB from a TLS origin", "1 MiB down", "Plain → TLS"),
                         ("The same, intercepted", "1 MiB down", "TLS → TLS"),
                         ("10 MiB to a TLS origin", "10 MiB up", "Plain → TLS")):
        yield from cost_rows(title, _compare(lab, *cell), LIMITS.get((cell[0], cell[1]), 1.0))


def _compare(lab: Lab, label: str, path_name: str) -> dict[str, Sample]:
    traffic, path = TRAFFIC[label], PATHS[path_name]
    script = traffic.script
    with lab.scope():
        origin = ScriptedOrigin(lab, script)
        setup = Setup(origin.ports[path.upstream], path.upstream, log=traffic.log,
                      large_bodies=max(script.download, script.upload) > KIB,
                      chunked=bool(script.chunk) or script.chunked_upload, paced=script.paced)
        if path.app:
            contenders = start_ending_tls(lab, replace(setup, http2_apps=path.app == "2"))
            url = f"https://{HOST}/"
        else:
            contenders = {name: Contender(proxy, by_proxy=True)
                          for name, proxy in start_proxies(lab, setup, tuned_only=True).items()}
            url = setup.url("/")
        commands = {name: _curl(lab, contender, path, script)
                    for name, contender in contenders.items()}
        for name, command in commands.items():
            _check(name, [*command, url], path, script)
        crowd = ["--parallel", "--parallel-max", str(traffic.clients), f"{url}[1-100000000]",
                 *([] if path.app == "2" else ["--parallel-immediate"])]
        return lab.interleave({
            name: functools.partial(_round, lab, origin, contenders[name], command + crowd)
            for name, command in commands.items()})


def _curl(lab: Lab, contender: Contender, path: Path, script: Script) -> list[str]:
    address = f"127.0.0.1:{contender.process.port}"
    command = [program("curl"), "-q", "--no-progress-meter", "--fail", "--fail-early",
               "--noproxy", "", "--http2" if path.app == "2" else "--http1.1"]
    command += (["--proxy", address] if contender.by_proxy
                else ["--proxy", "", "--connect-to", f"::{address}"])
    if contender.signer:
        command += ["--cacert", str(contender.signer), "--capath", str(lab.folder)]
    if script.upload:
        body = lab.write("upload", "x" * script.upload)
        command += ["--data-binary", f"@{body}", "--header", "Expect:"]
    if script.chunked_upload:
        command += ["--header", "Transfer-Encoding: chunked"]
    return command


def _check(name: str, command: list[str], path: Path, script: Script) -> None:
    said = subprocess.run([*command, "--max-time", "30", "--write-out", "%{http_version}"],
                          capture_output=True, text=True)
    if said.stdout != "x" * script.download + (path.app or "1.1"):
        raise BenchError(f"{name} gave a wrong answer: {said.stderr or said.stdout[-40:]}")


def _round(lab: Lab, origin: ScriptedOrigin, contender: Contender, command: list[str]) -> Sample:
    """Starts again if curl meets its own fault with HTTP/2 behind a proxy (docs/http2.md)."""
    for _ in range(MAX_STARTS):
        before = origin.requests()
        with subprocess.Popen(["timeout", str(SPARE_SECONDS), *command],
                              stdout=subprocess.DEVNULL) as curl:
            try:
                wait_until(lambda: origin.requests() > before or curl.poll() is not None)
                sample = measure(lab, origin, contender.process, WARM_SECONDS)
                if curl.poll() is not None:
                    raise BenchError("a request failed")
                return sample
            except BenchError:
                if curl.poll() != CURL_FAILED_INIT:
                    raise
            finally:
                curl.terminate()
    raise BenchError("curl failed to start its HTTP/2 connections")
