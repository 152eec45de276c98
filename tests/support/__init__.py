"""What tests import. The fixtures are in conftest.py."""

import pytest

from .client import Client
from .daemon import BINARY, ROOT, run_cli
from .steps import (Gate, echo, hang_up, raw, reset, respond, respond_chunked, sequence, stall,
                    truncate)
from .waiting import PATIENCE, in_background, stays, wait_until
from .wire import Truncated, format_request

both_protocols = pytest.mark.parametrize("protocol", ["1.1", "2"], ids=["h1", "h2"])
# The app speaks HTTP/2 as well, through interception.
mirrored = pytest.mark.parametrize("protocol", ["mirror"])
all_protocols = pytest.mark.parametrize("protocol", ["1.1", "2", "mirror"],
                                        ids=["h1", "h2", "mirror"])

__all__ = ["BINARY", "Client", "Gate", "PATIENCE", "ROOT", "Truncated", "all_protocols",
           "both_protocols", "echo", "format_request", "hang_up", "in_background", "mirrored",
           "raw", "reset", "respond", "respond_chunked", "run_cli", "sequence", "stall", "stays",
           "truncate", "wait_until"]
