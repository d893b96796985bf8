"""A worker discloses nothing through library telemetry, public routes or traces."""

import json
import os
import subprocess
import sys

import httpx
import pytest
from huggingface_hub import constants as hub_constants
from websockets.sync.client import connect

from testing.worker import API_KEY, Worker
from tests.conftest import PIPER_VOICE_FILE
from tests.mock_hub import serve_mock_hub
from tests.test_auth import PUBLIC_ROUTES

KEY_NAME, VOICE_NAME = "customer-acme", "voice-of-margaret"
CONFIG = f"""
authorized_ids = []
keys.{KEY_NAME}.key = "$GATEWAY_API_KEY"
[modules.piper]
type = "Piper"
path = "/tts"
threads = 1
voices.{VOICE_NAME} = "hf://rhasspy/piper-voices/{PIPER_VOICE_FILE}"
"""
TRACER_SETUP = """
import sys

if "worker" in sys.orig_argv:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    exporter = ConsoleSpanExporter(
        out=open("spans.jsonl", "w"), formatter=lambda span: span.to_json(indent=None) + "\\n"
    )
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
"""


def build_environment(home):
    """Return an environment without opt-outs. ONNX Runtime treats variables such as CI as one."""
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return inherited | {"HOME": str(home), "TMPDIR": str(home)}


def list_files(directory):
    return [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def worker(tmp_path_factory, home, speech):  # `speech` downloads the voice
    directory = tmp_path_factory.mktemp("privacy")
    (directory / "sitecustomize.py").write_text(TRACER_SETUP)
    environment = build_environment(home) | {"HF_HUB_CACHE": hub_constants.HF_HUB_CACHE}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(directory), environment.get("PYTHONPATH")]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", environment)
        worker = Worker(directory, CONFIG)
    with worker:
        worker.http.post("/v1/audio/speech", json={"input": "Hi."}).raise_for_status()
        yield worker


def test_worker_and_engine_write_no_telemetry_files(worker, home):
    assert worker.get_engine_process("piper").environ()["ORT_DISABLE_TELEMETRY"] == "1"
    assert list_files(home) == []


def test_importing_a_module_writes_no_telemetry_files(tmp_path):
    environment = build_environment(tmp_path) | {"ORT_DISABLE_TELEMETRY": ""}
    script = "import sys, gateway.audio.vad; assert 'onnxruntime' in sys.modules"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list_files(tmp_path) == []


@pytest.mark.parametrize("first_import", ["gateway", "huggingface_hub.constants"])
def test_hub_receives_no_telemetry(tmp_path, first_import):
    script = f"""
import {first_import}
from gateway.config.base import FILE
from gateway.config.fetch import fetch_path
from huggingface_hub.utils import send_telemetry

send_telemetry("event")
fetch_path("hf://owner/model/config.json", FILE)
"""
    with serve_mock_hub() as hub:
        environment = build_environment(tmp_path) | {"HF_ENDPOINT": hub.url, "AI_AGENT": "test"}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert {path for path, _ in hub.requests} == {"/owner/model/resolve/main/config.json"}
    products = {item.partition("/")[0] for _, agent in hub.requests for item in agent.split("; ")}
    assert products == {"unknown", "hf_hub", "python"}


@pytest.mark.parametrize("headers", [{}, {"kyutai-api-key": "wrong"}], ids=["no key", "wrong key"])
def test_public_routes_hide_key_names_and_voice_names(worker, headers):
    for route in PUBLIC_ROUTES:
        response = httpx.get(worker.url + route.split()[1], headers=headers)
        assert response.status_code == 200
        assert KEY_NAME not in response.text and VOICE_NAME not in response.text, route
    metrics = httpx.get(f"{worker.url}/metrics", headers=headers).text
    assert "gateway_key_" not in metrics
    assert 'gateway_module_up{module="piper"} 1' in metrics


def test_valid_key_shows_key_usage_and_voice_names(worker):
    headers = {"Authorization": f"Bearer {API_KEY}"}
    metrics = httpx.get(f"{worker.url}/metrics", headers=headers).text
    assert f'gateway_key_audio_seconds_total{{key="{KEY_NAME}"}}' in metrics
    assert httpx.get(f"{worker.url}/health", headers=headers).json()["voices"] == [VOICE_NAME]


def test_spans_contain_no_key_or_query(worker):
    for name in ("auth_id", "worker_auth_id", "auth%5Fid"):
        assert httpx.get(f"{worker.url}/v1/models?{name}={API_KEY}").status_code == 200
    httpx.get(f"{worker.url}/health?api_key={API_KEY}&auth_id=wrong-key&text=private-text")
    with connect(worker.get_websocket_url("/v1/realtime", model="piper")) as socket:
        assert json.loads(socket.recv())["session"]["model"] == "piper"
    assert worker.http.get(f"/v1/models/{API_KEY}").status_code == 404
    spans_file = worker.directory / "spans.jsonl"
    worker.wait_until(lambda: '"GET /v1/models/{model' in spans_file.read_text())
    spans = spans_file.read_text()
    assert [secret for secret in (API_KEY, "wrong-key", "private-text") if secret in spans] == []
    assert '"url.path": "/v1/models/[redacted]"' in spans
