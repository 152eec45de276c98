"""The measurements behind scripts/bench. docs/performance.md describes the method."""
