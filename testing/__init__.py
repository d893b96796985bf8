"""The harness that tests and benchmarks share: real workers, plain clients and tiny models."""
