"""Keeps a daemon from running as a busy host does: with no signal, so that it seems to sleep."""

import contextlib
import pathlib
import subprocess


class Preemption:
    """Start a daemon with `env`."""

    def __init__(self, folder):
        library, self._file = folder / "preemption.so", folder / "hold"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library,
                        pathlib.Path(__file__).with_suffix(".c")], check=True)
        self.env = {"LD_PRELOAD": str(library), "HOLD_FILE": str(self._file),
                    "ASAN_OPTIONS": "verify_asan_link_order=0"}

    @contextlib.contextmanager
    def holding(self):
        self._file.touch()
        try:
            yield
        finally:
            self._file.unlink()
