"""Waiting on conditions rather than on the clock."""

import concurrent.futures
import inspect
import threading
import time

PATIENCE = 15  # seconds before any wait gives up; only a failing test waits this long


def wait_until(condition, timeout=PATIENCE):
    """Polls `condition` until it is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"not true after {timeout} s: {_describe(condition)}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def stays(condition, seconds=0.2):
    """Whether `condition` holds for a while: the way to show that something does not happen."""
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.02)
    return False


def in_background(function, *args, **kwargs):
    """Calls `function` on a thread of its own, and returns a Future."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _describe(function):
    try:
        return inspect.getsource(function).strip()
    except (OSError, TypeError):
        return repr(function)
