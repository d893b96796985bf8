"""Reads a worker's Prometheus metrics."""

import re


def get_metric(worker, series):
    """`series` is a metric name with its labels, as it appears in /metrics."""
    return float(re.search(rf"^{re.escape(series)} (\S+)$", worker.http.get("/metrics").text, re.M)[1])
