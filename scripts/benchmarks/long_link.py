"""A large download from an HTTP/2 origin that is far away."""

import contextlib
import subprocess
from collections.abc import Iterator

from support.relay import Relay

from .figures import Figure, Row, ratio_at_most
from .lab import MIB, Lab, program
from .origin import Origin
from .proxies import NO_PROXY, keepwarm_with

TABLE = "A long link, ms"
SIZE = 12 * MIB
ROUND_TRIP = 0.1


def download(lab: Lab, origin: Origin) -> Iterator[Row]:
    (lab.folder / "far").write_bytes(bytes(SIZE))
    link = lab.cleanup.enter_context(contextlib.closing(Relay(origin.h2_port, ROUND_TRIP / 2)))
    proxy = keepwarm_with(lab, {"defaults": {"http_version": 2}})

    def fetch(*options: str) -> Figure:
        said = subprocess.run(
            [program("curl"), "-q", "-so", "/dev/null", "-w", "%{time_total} %{size_download}",
             "--max-time", "30", *options, f"http://{link.authority}/far"],
            capture_output=True, text=True, env={"LC_ALL": "C"}).stdout.split()
        return Figure([float(said[0]) * 1000], int(int(said[1]) != SIZE))

    times = lab.interleave({"keepwarm": lambda: fetch("-x", f"http://127.0.0.1:{proxy.port}"),
                            NO_PROXY: lambda: fetch("--http2-prior-knowledge")})
    yield Row(TABLE, "12 MiB over HTTP/2, with a round trip of 100 ms", times,
              ratio_at_most(times["keepwarm"], times[NO_PROXY], 2, "direct"))
