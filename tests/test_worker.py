"""A worker's startup, info routes, metrics and shutdown."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import psutil
import pytest
from websockets.sync.client import connect

from gateway.utils.system import get_cpu_count
from testing.kyutai import (
    ASR_PATH,
    TTS_PATH,
    encode_audio,
    extract_text,
    normalize_transcript,
    receive_all,
    receive_message,
    send_audio,
    stream_audio,
    stream_text,
)
from testing.worker import API_KEY, GATEWAY_COMMAND, WHISPER_CONFIG, Worker
from tests.conftest import SENTENCE
from tests.metrics import get_metric

BUILD_INFO_FIELDS = {
    *("build_timestamp", "build_date", "git_branch", "git_timestamp", "git_date", "git_hash", "git_describe"),
    *("rustc_host_triple", "rustc_version", "cargo_target_triple"),
}


def test_info_routes_have_moshi_server_fields(worker):
    assert set(worker.http.get("/api/build_info").json()) == BUILD_INFO_FIELDS
    with connect(worker.get_websocket_url(ASR_PATH)) as client:
        receive_message(client)
        whisper, hibari, _ = worker.http.get("/api/modules_info").json()
    assert (
        whisper.items()
        >= {"type": "batched_asr", "path": ASR_PATH, "used_slots": "1", "total_slots": "64"}.items()
    )
    assert hibari.items() >= {"type": "py", "path": TTS_PATH}.items()


def test_metrics_have_moshi_server_names(worker, speech):
    names = ['asr_connect{handler="all"}', 'py_connect{handler="all"}', "asr_connection_num_steps_count"]
    worker.wait_until(lambda: get_metric(worker, 'asr_open_channels{handler="all"}') == 0)
    initial_counts = [get_metric(worker, name) for name in names]
    stream_audio(worker, speech)
    stream_text(worker, "Hello.")
    worker.wait_until(lambda: get_metric(worker, 'asr_open_channels{handler="all"}') == 0)
    assert [get_metric(worker, name) for name in names] == [count + 1 for count in initial_counts]
    assert get_metric(worker, 'asr_model_step_duration_bucket{le="+Inf"}') > 0
    assert get_metric(worker, "py_model_step_duration_count") > 0


def test_only_engines_with_background_threads_share_the_workers_session(worker):
    """Each has its own process group, which Ctrl-C does not reach."""
    pids = [worker.get_engine_process(name).pid for name in ("hibari", "rooms")]
    assert list(map(os.getsid, pids)) == [os.getsid(worker.process.pid), pids[1]]
    assert list(map(os.getpgid, pids)) == pids


def test_offline_lifecycle_from_loading_to_drained(tmp_path, speech):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("mine")
    (tmp_path / "site/.env").write_text("secret")
    config_header = 'static_dir = "site"\nlog_dir = "$LOGS"\ninstance_name = "one"\nlimits.drain_s = 1\n'
    with socket.socket() as unreachable_hub:
        unreachable_hub.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{unreachable_hub.getsockname()[1]}", "LOGS": "logs"}
        with Worker(
            tmp_path,
            config_header + WHISPER_CONFIG + "batch_size = 1\npause_s = 60",
            env=env,
            wait_for_ready=False,
        ) as worker:
            assert worker.http.get("/health/live").status_code == 200
            loading_responses = [
                worker.http.get("/health"),
                worker.http.get("/api/build_info"),
                worker.http.post(ASR_PATH),
            ]
            assert [response.status_code for response in loading_responses] == [503] * 3
            worker.wait_until(lambda: worker.http.get("/health").status_code == 200)
            assert httpx.get(worker.url).text == "mine"
            assert httpx.get(f"{worker.url}/.env").status_code == 404

            engine = worker.get_engine_process("whisper")
            with connect(worker.get_websocket_url(ASR_PATH), max_queue=None) as live_client:
                assert receive_message(live_client) == {"type": "Ready"}
                with connect(worker.get_websocket_url(ASR_PATH)) as rejected_client:
                    assert receive_all(rejected_client) == [{"type": "Error", "message": "no free channels"}]
                send_audio(live_client, speech)
                worker.process.send_signal(signal.SIGTERM)
                worker.wait_until(lambda: worker.http.get("/health").json()["status"] == "draining")
                assert worker.http.post(ASR_PATH, content=encode_audio(speech)).status_code == 503
                assert normalize_transcript(extract_text(receive_all(live_client))) == normalize_transcript(
                    SENTENCE
                )
                assert live_client.close_code == 1000
            assert worker.process.wait(10) == 0
    assert not engine.is_running()
    (log_file,) = (tmp_path / "logs").iterdir()
    assert re.fullmatch(r"log\.one\.\d{4}-\d\d-\d\d", log_file.name)
    assert f"WS {ASR_PATH} 101" in log_file.read_text()
    assert not any(secret in log_file.read_text() for secret in (API_KEY, "children"))


def test_drain_waits_for_an_upload_in_progress(tmp_path, speech):
    def iter_chunks_across_sigterm(file):
        yield file[:1000]
        worker.wait_until(lambda: "gateway_spool_bytes 0.0" not in httpx.get(f"{worker.url}/metrics").text)
        worker.process.send_signal(signal.SIGTERM)
        time.sleep(1)
        assert httpx.get(f"{worker.url}/health").json()["status"] == "draining"
        yield file[1000:]

    with Worker(tmp_path, WHISPER_CONFIG) as worker:
        response = worker.http.post(ASR_PATH, content=iter_chunks_across_sigterm(encode_audio(speech)))
        assert normalize_transcript(extract_text(response.json())) == normalize_transcript(SENTENCE)
        assert worker.process.wait(10) == 0


@pytest.mark.parametrize(
    ("cgroups", "files", "expected_count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "9900 100"}, 16),
        # systemd's CPUQuota, on the service and on its slice.
        ("0::/a.slice/b.service", {"a.slice/b.service/cpu.max": "300 100", "c/cpu.max": "1 1"}, 3),
        ("0::/a.slice/b.service", {"a.slice/b.service/cpu.max": "max 100", "a.slice/cpu.max": "4 1"}, 4),
        # cgroup v1. A container mounts its own cgroup as the root.
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1f\n0::/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            1,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cpu_count_follows_the_cgroup_quota(tmp_path, monkeypatch, cgroups, files, expected_count):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    assert get_cpu_count(tmp_path / "cgroup", tmp_path) == 16
    for name, text in (files | {"cgroup": cgroups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert get_cpu_count(tmp_path / "cgroup", tmp_path) == expected_count


def test_engines_exit_when_the_worker_is_killed(tmp_path):
    with Worker(tmp_path, WHISPER_CONFIG) as worker:
        engine = worker.get_engine_process("whisper")
        engine.suspend()
        worker.process.kill()
        deadline = time.monotonic() + 10
        with suppress(psutil.NoSuchProcess):
            while engine.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


def run_worker(directory, toml, *args):
    (directory / "x.toml").write_text(toml.replace("$GATEWAY_API_KEY", API_KEY))
    command = [*GATEWAY_COMMAND, "worker", "--config", "x.toml", "-a", "127.0.0.1", "-p", "0", *args]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr.splitlines()[-1]


def test_module_load_failure_exits_with_the_cause(tmp_path):
    (tmp_path / "empty").mkdir()
    exit_code, message = run_worker(tmp_path, WHISPER_CONFIG.replace("openai/whisper-base", "empty"))
    assert exit_code == 1
    assert message.startswith("Error: modules.whisper: model: empty has neither")


def test_port_in_use_exits_with_the_cause(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        port = occupying_socket.getsockname()[1]
        exit_code, message = run_worker(tmp_path, WHISPER_CONFIG, "-p", str(port))
    assert exit_code == 1
    assert message.startswith(f"Error: cannot listen on 127.0.0.1:{port}: Address already in use")
