"""Reading /metrics."""

import json
import re

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


class Metrics:
    """One scrape. Names leave out the `keepwarm_`."""

    def __init__(self, daemon):
        self.text = daemon.admin("/metrics").text
        self.samples = []
        for line in self.text.split("\n")[:-1]:
            if not line.startswith("#"):
                name, labels, value = SAMPLE.fullmatch(line).groups()
                labels = {key: json.loads(text, strict=False)
                          for key, text in LABEL.findall(labels or "")}
                self.samples.append((name.removeprefix("keepwarm_"), labels, float(value)))

    def series(self, name, **labels):
        """(labels, value) for each series that has these labels."""
        return [(has, value) for called, has, value in self.samples
                if called == name and labels.items() <= has.items()]

    def value(self, name, **labels):
        [(_, value)] = self.series(name, **labels)
        return value
