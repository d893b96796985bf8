"""Benchmarks of the gateway against other implementations (peers). See docs/performance.md."""

import gateway  # noqa: F401  # disables telemetry before a benchmark imports onnxruntime
