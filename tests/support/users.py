"""Sockets of other local users. It needs root."""

import contextlib
import os

import pytest

from .network import LIBC

WWW_DATA, NOBODY = 33, 65534
NAMELESS = 61234  # no such user or group

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")


@contextlib.contextmanager
def as_user(uid, gid=None):
    """The TCP sockets that the calling thread makes meanwhile belong to this user."""
    LIBC.setfsgid(uid if gid is None else gid)
    LIBC.setfsuid(uid)
    try:
        yield
    finally:
        LIBC.setfsuid(0)
        LIBC.setfsgid(0)
