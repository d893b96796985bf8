"""SIGHUP, modules on demand, and keys that are limited to some modules."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
import trustme
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from testing import kyutai
from testing.worker import API_KEY, Worker
from tests.metrics import get_metric
from tests.reload import reload_config
from tests.scripts import modules

OTHER_KEY = "other-key-8c1d"
WORDS = "the dog"
AUDIO = np.pad(modules.encode_words(WORDS), (0, 5 * kyutai.FRAME_SAMPLES))


def build_config(directory, header="", *, batch_size=8, readout_keys="", tones_keys=""):
    readout = modules.build_readout_config(directory, batch_size=batch_size)
    tones = modules.build_tones_config(directory, batch_size=8)
    return f'authorized_ids = ["$GATEWAY_API_KEY"]\nlimits.max_load = 1000\n{header}\n' + "".join(
        table.replace("\ntype = ", f"\n{keys}\ntype = ", 1)
        for table, keys in ((readout, readout_keys), (tones, tones_keys))
    )


def transcribe_on(socket):
    kyutai.send_audio(socket, AUDIO[: -5 * kyutai.FRAME_SAMPLES])
    socket.send(kyutai.pack_message("Marker", id=1))
    kyutai.send_audio(socket, AUDIO[-5 * kyutai.FRAME_SAMPLES :])
    return kyutai.extract_text(kyutai.receive_until_marker(socket))


def upload_audio(worker, http=None, **fields):
    file = kyutai.encode_audio(AUDIO, codec="pcm_f32le")
    return (http or worker.http).post("/v1/audio/transcriptions", files={"file": file}, data=fields)


def count_engine_processes(worker):
    return len(psutil.Process(worker.process.pid).children())


@pytest.fixture(scope="module")
def shared_worker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reload")
    with Worker(directory, build_config(directory)) as worker:
        yield worker
    assert "Traceback" not in worker.output, worker.output
    assert OTHER_KEY not in worker.output


@pytest.fixture
def worker(shared_worker):
    assert reload_config(shared_worker, build_config(shared_worker.directory))["state"] == "applied"
    shared_worker.wait_until(lambda: count_engine_processes(shared_worker) == 2)
    return shared_worker


def test_new_keys_and_limits_apply_and_a_revoked_key_loses_its_streams(worker):
    header = f'keys.other.key = "{OTHER_KEY}"\nlimits.speech_characters = 5\nlimits.message_bytes = 100_000'
    with connect(worker.get_websocket_url("/api/readout")) as socket:
        reload_config(worker, build_config(worker.directory, header))
        assert worker.http.post("/v1/audio/speech", json={"input": WORDS}).status_code == 400
        with (
            connect(worker.get_websocket_url("/api/readout")) as small_socket,
            pytest.raises(ConnectionClosed, match="1009"),
        ):
            small_socket.send(bytes(100_001))
            kyutai.receive_until_marker(small_socket)
        with connect(worker.get_websocket_url("/api/readout", auth_id=OTHER_KEY)) as other_socket:
            assert transcribe_on(other_socket) == WORDS
            reload_config(worker, build_config(worker.directory))
            with pytest.raises(ConnectionClosed, match=r"1008.*revoked"):
                kyutai.receive_until_marker(other_socket)
        assert httpx.get(f"{worker.url}/v1/models?auth_id={OTHER_KEY}").status_code == 401
        assert httpx.get(f"{worker.url}/{OTHER_KEY}").status_code == 404  # and the log must not show it
        assert transcribe_on(socket) == WORDS
        assert worker.get_module_health("readout")["used_slots"] == 1


def test_changed_module_takes_over_while_the_old_one_drains(worker):
    old_process, tones_process = map(worker.get_engine_process, ("readout", "tones"))
    with connect(worker.get_websocket_url("/api/readout")) as socket:
        reload_config(worker, build_config(worker.directory, batch_size=3))
        assert (
            worker.get_module_health("readout")["total_slots"]
            == get_metric(worker, 'gateway_slots{module="readout"}')
            == 3
        )
        assert upload_audio(worker).json()["text"] == WORDS
        assert transcribe_on(socket) == WORDS and old_process.is_running()
    worker.wait_until(lambda: not old_process.is_running())
    assert worker.get_engine_process("tones") == tones_process
    assert get_metric(worker, 'gateway_module_up{module="readout"}') == 1


def test_modules_are_added_and_removed(worker):
    header = 'authorized_ids = ["$GATEWAY_API_KEY"]\nlimits.max_load = 1000\nlimits.drain_s = 0\n'
    toml = (
        header + modules.build_readout_config(worker.directory, batch_size=8) + modules.build_seconds_config()
    )
    with connect(worker.get_websocket_url("/api/tones", format="PcmMessagePack")) as socket:
        reload_config(worker, toml)
        assert "restarting" in kyutai.receive_all(socket)[-1]["message"]
    assert list(worker.http.get("/health").json()["modules"]) == ["readout", "seconds"]
    assert worker.http.post("/v1/audio/speech", json={"input": WORDS}).status_code == 404
    assert 'gateway_module_up{module="tones"}' not in worker.http.get("/metrics").text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size = 8", "batch_size = ", "not valid TOML"),
        ("limits.max_load", 'data_dir = "other"\nlimits.max_load', "data_dir: a change needs a restart"),
        ("readout.py", "absent.py", "modules.readout"),
    ],
)
def test_failed_reload_changes_nothing_and_says_why(worker, old, new, message):
    expected_modules = worker.http.get("/health").json()["modules"]
    toml = build_config(worker.directory, f'keys.other.key = "{OTHER_KEY}"').replace(old, new)
    status = reload_config(worker, toml)
    assert status["state"] == "failed" and message in status["error"] and message in worker.output
    health = httpx.get(f"{worker.url}/health")
    assert (health.status_code, health.json()["modules"]) == (200, expected_modules)
    assert message not in health.text
    assert httpx.get(f"{worker.url}/v1/models?auth_id={OTHER_KEY}").status_code == 401
    assert count_engine_processes(worker) == 2 and upload_audio(worker).json()["text"] == WORDS


def test_fifty_reloads_under_traffic_fail_no_request_and_leak_nothing(worker):
    stop_event, process = threading.Event(), psutil.Process(worker.process.pid)

    def repeat_request(send_request):
        request_count = 0
        while not stop_event.wait(0.05):
            assert send_request()
            request_count += 1
        return request_count

    def run_reloads(count):
        requests = [
            lambda: upload_audio(worker).json()["text"] == WORDS,
            lambda: (
                kyutai.extract_text(
                    kyutai.stream_audio(worker, AUDIO, path="/api/readout", trailing_pcm=AUDIO[-9600:])
                )
                == WORDS
            ),
            lambda: (
                worker.http.post("/v1/audio/speech", json={"input": WORDS, "response_format": "pcm"})
                .raise_for_status()
                .content
            ),
        ]
        stop_event.clear()
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(repeat_request, request) for request in requests]
            try:
                for index in range(count):  # every tenth replaces both engines
                    keys = f"threads = {1 + index // 10 % 2}"
                    toml = build_config(
                        worker.directory, f'keys.k.key = "key-{index}-x"', readout_keys=keys, tones_keys=keys
                    )
                    assert reload_config(worker, toml)["state"] == "applied"
            finally:
                stop_event.set()
        assert all(client.result() for client in clients)
        worker.wait_until(lambda: count_engine_processes(worker) == 2)
        return process.num_fds(), process.memory_info().rss / 2**20, get_metric(worker, "gateway_tasks")

    descriptor_count, megabytes, task_count = run_reloads(10)
    final_descriptor_count, final_megabytes, final_task_count = run_reloads(50)
    assert final_descriptor_count <= descriptor_count + 2  # the test's own idle connections
    assert final_task_count <= task_count + 2 and final_megabytes < megabytes + 10


def test_module_starts_at_its_first_request_and_stops_when_idle(worker):
    toml = build_config(worker.directory).replace("modules.tones", "modules.lazy")
    reload_config(
        worker, toml.replace("[modules.lazy]", "[modules.lazy]\npreload = false\nidle_unload_s = 0.5")
    )
    for _ in range(2):
        worker.wait_until(lambda: count_engine_processes(worker) == 1)
        health = worker.http.get("/health").json()
        assert (health["status"], health["modules"]["lazy"]["state"]) == ("ok", "standby")
        assert "lazy" in [model["id"] for model in worker.http.get("/v1/models").json()["data"]]
        assert get_metric(worker, 'gateway_module_up{module="lazy"}') == 1
        with ThreadPoolExecutor() as pool:
            body = {"input": WORDS, "voice": "high", "response_format": "pcm"}
            responses = list(
                pool.map(lambda body: worker.http.post("/v1/audio/speech", json=body), [body] * 3)
            )
        assert all(len(response.raise_for_status().content) > 1000 for response in responses)
    assert worker.output.count(" lazy: ready in process") == 2


def test_module_that_cannot_start_on_demand_fails_only_its_requests(worker):
    broken = modules.build_readout_config(worker.directory, "broken").replace("readout.py", "absent.py")
    reload_config(
        worker, build_config(worker.directory) + broken.replace("\ntype = ", "\npreload = false\ntype = ")
    )
    assert upload_audio(worker, model="broken").status_code == 503
    assert worker.http.get("/health").json()["status"] == "degraded" and "absent.py" in worker.output
    assert upload_audio(worker).json()["text"] == WORDS


def test_key_uses_only_its_modules(worker):
    header = f'keys.other = {{ key = "{OTHER_KEY}", modules = ["second"] }}'
    reload_config(
        worker,
        build_config(worker.directory, header) + modules.build_readout_config(worker.directory, "second"),
    )
    with httpx.Client(base_url=worker.url, headers={"Authorization": f"Bearer {OTHER_KEY}"}) as http:
        assert [model["id"] for model in http.get("/v1/models").json()["data"]] == ["second"]
        assert upload_audio(worker, http).json()["text"] == WORDS
        assert get_metric(worker, 'gateway_step_seconds_count{module="second"}') > 0
        assert upload_audio(worker, http, model="readout").status_code == 404
        assert http.post("/v1/audio/speech", json={"input": WORDS}).status_code == 404
        assert http.get("/v1/voices").status_code == 404
        assert http.post("/api/readout").json()["error"]["code"] == "module_not_permitted"
    for path, query, status in (("/api/tones", {}, "403"), ("/v1/realtime", {"model": "readout"}, "404")):
        with pytest.raises(InvalidStatus, match=status):
            connect(worker.get_websocket_url(path, auth_id=OTHER_KEY, **query))


def test_key_that_loses_a_module_loses_its_streams(worker):
    def reload_key(module_names):
        reload_config(
            worker,
            build_config(
                worker.directory, f'keys.other = {{ key = "{OTHER_KEY}", modules = {module_names} }}'
            ),
        )

    reload_key(["readout"])
    with connect(worker.get_websocket_url("/api/readout", auth_id=OTHER_KEY)) as socket:
        reload_key(["readout", "tones"])
        assert transcribe_on(socket) == WORDS
        reload_key(["tones"])
        with pytest.raises(ConnectionClosed, match="restricted"):
            kyutai.receive_until_marker(socket)


def test_certificate_is_replaced_only_by_a_valid_one(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)

    def write_certificate(name):
        authority.issue_cert("127.0.0.1", name).private_key_and_cert_chain_pem.write_to_path(
            tmp_path / "cert.pem"
        )

    def get_served_names():
        with httpx.Client(verify=context) as http, http.stream("GET", f"{worker.url}/health") as response:
            return str(response.extensions["network_stream"].get_extra_info("ssl_object").getpeercert())

    write_certificate("old.example")
    toml = f'authorized_ids = ["{API_KEY}"]' + modules.build_seconds_config(preload=False)
    with Worker(tmp_path, toml, args=["--tls-cert", "cert.pem"], ssl_context=context) as worker:
        (tmp_path / "cert.pem").write_text("half written")
        assert "--tls-cert" in reload_config(worker)["error"] and "old.example" in get_served_names()
        write_certificate("new.example")
        assert reload_config(worker)["state"] == "applied" and "new.example" in get_served_names()
