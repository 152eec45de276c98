"""Sockets that seem to belong to a systemd unit. It needs root."""

import contextlib
import os
import pathlib

from .machine import make_cgroup


@contextlib.contextmanager
def in_unit(name):
    """This process is in a new cgroup of that name meanwhile, and so are the sockets it makes."""
    parent = make_cgroup()
    [own] = [line[len("0::/"):] for line in
             pathlib.Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::")]
    unit = parent / name
    unit.mkdir()
    try:
        (unit / "cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        (parent.parent / own / "cgroup.procs").write_text(str(os.getpid()))
        unit.rmdir()
        parent.rmdir()
