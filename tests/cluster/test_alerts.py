"""The shipped Prometheus config and rules."""

import re
import subprocess
from pathlib import Path

from tests.cluster.services import DOCKER_DIRECTORY


def run_promtool(*args):
    result = subprocess.run(["promtool", *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_alerts_fire_only_on_faults():
    run_promtool("check", "config", DOCKER_DIRECTORY / "prometheus.yml")
    run_promtool("test", "rules", Path(__file__).with_name("alerts.test.yml"))


def test_alerts_and_autoscaler_reference_existing_metrics(proxy):
    files = [DOCKER_DIRECTORY / "alerts.yml", DOCKER_DIRECTORY / "kubernetes/prometheus-adapter.values.yaml"]
    referenced_names = set(
        re.findall(r"(?<!as: )\b(?:gateway|haproxy)_\w+", "".join(map(Path.read_text, files)))
    )
    exported_names = set(
        re.findall(r"^(\w+)\{", proxy.http.get("/metrics").text + proxy.get_metrics(), re.MULTILINE)
    )
    assert len(referenced_names) >= 7 and not referenced_names - exported_names
