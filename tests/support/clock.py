"""A clock that a test can move on, so that it need not wait for a minute to pass."""

import mmap
import pathlib
import struct
import subprocess


class Clock:
    """Start a daemon with `env`. It notices a skip at its next event, such as an admin request."""

    def __init__(self, folder):
        library, file = folder / "clock.so", folder / "clock"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library,
                        pathlib.Path(__file__).with_suffix(".c")], check=True)
        file.write_bytes(bytes(8))
        with open(file, "r+b") as opened:
            self._memory = mmap.mmap(opened.fileno(), 0)
        self._skipped = 0
        self.env = {"LD_PRELOAD": str(library), "CLOCK_FILE": str(file),
                    "ASAN_OPTIONS": "verify_asan_link_order=0"}

    def skip(self, seconds):
        self._skipped += seconds
        struct.pack_into("q", self._memory, 0, self._skipped)
