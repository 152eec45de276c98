"""C code that stands in for functions of the C library, in the program under test."""

import subprocess


def preload(library, source, **variables):
    """Builds the file `library`, and returns the environment that loads it."""
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-o", library, "-"],
                   input=source, text=True, check=True)
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0",
            **{name: str(value) for name, value in variables.items()}}
