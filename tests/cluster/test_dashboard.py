"""The shipped Grafana dashboard, against a Prometheus that scrapes a real worker."""

import json
import math
import re

from testing.kyutai import TTS_PATH, stream_audio
from testing.worker import WHISPER_CONFIG, Worker
from tests.cluster.services import DOCKER_DIRECTORY, Prometheus, wait_until

CONFIG = f'{WHISPER_CONFIG}[modules.hibari]\ntype = "Hibari"\npath = "{TTS_PATH}"\n'


def test_every_query_returns_numbers_with_the_labels_of_its_legend(tmp_path, speech):
    panels = json.loads((DOCKER_DIRECTORY / "dashboard.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel["targets"]]
    with Worker(tmp_path, CONFIG) as worker, Prometheus(tmp_path, worker) as prometheus:
        for count in (1, 2):  # a rate needs two samples that differ
            stream_audio(worker, speech)
            worker.http.post("/v1/audio/speech", json={"input": "Hello."}).raise_for_status()
            query = f'gateway_requests_total{{route="/v1/audio/speech"}} == {count}'
            wait_until(lambda query=query: prometheus.run_query(query))
        assert prometheus.run_query('gateway_requests_total{method="WS", status="101"} == 2')
        assert prometheus.run_query('gateway_queue_wait_seconds_count{module="whisper", queue="worker"} > 0')
        for target in targets:
            results = prometheus.run_query(target["expr"].replace("$__rate_interval", "5m"))
            assert results, target
            for result in results:
                assert math.isfinite(float(result["value"][1])), (target, result)
                assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(result["metric"])
    assert len(targets) >= len(panels) > 0
