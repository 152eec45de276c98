"""What became of the requests, and which promises were broken."""

import collections
import contextlib
import threading

ENOUGH_VIOLATIONS = 20


class Ledger:
    """Shared by the clients and the origins of one process."""

    def __init__(self):
        self.outcomes = collections.Counter()
        self.violations = []
        self._faulted, self._processed_posts = set(), set()
        self._lock = threading.Lock()

    @property
    def has_seen_enough(self):
        return len(self.violations) >= ENOUGH_VIOLATIONS

    def violation(self, text):
        self.violations.append(text)

    @contextlib.contextmanager
    def watching(self, plan):
        """Records what goes wrong for the plan's client meanwhile."""
        try:
            yield
        except TimeoutError:
            self.violation(f"{plan} hung")
        except AssertionError as error:
            self.violation(f"{plan}: {error}")
        except OSError as error:
            self.note_outcome(plan, "cut off", repr(error))

    def note_response(self, plan, response):
        too_large = plan.was_refused_beyond_replay(response)
        self.note_outcome(plan, "too large to replay" if too_large else response.error or "ok",
                          response)

    def note_arrival(self, plan):
        """Whether this is the first time that the plan's origin fault is due."""
        return bool(plan.origin.kind) and self._is_new(self._faulted, plan)

    def note_processing(self, plan):
        if plan.method == "POST" and not self._is_new(self._processed_posts, plan):
            self.violation(f"{plan} reached the origin twice")

    def note_outcome(self, plan, outcome, evidence=""):
        with self._lock:
            self.outcomes[plan.route.name, outcome] += 1
        if plan.must_succeed and outcome not in ("ok", "client left", "too large to replay"):
            self.violation(f"{plan} failed for no fault of its own: {evidence}")

    def _is_new(self, names, plan):
        with self._lock:
            is_new = plan.name not in names
            names.add(plan.name)
        return is_new
