"""Client secrets, subprotocols and admission."""

import asyncio
import json
import time
from contextlib import ExitStack

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from gateway.config.worker import LimitsConfig
from gateway.services.client_secrets import create_client_secret
from gateway.services.conversation.reservations import SlotReservations
from gateway.supervisor.metrics import Metrics
from gateway.wire import messages as wire
from testing import kyutai
from testing.fake_clock import FakeClock
from testing.worker import API_KEY
from tests.agent.conftest import LIMITED_KEY, STT_SLOT_COUNT
from tests.agent.session import open_session
from tests.openai_api.fake_server import FakeRecognizer


def connect_as_browser(worker, key, path="/v1/realtime", **query):
    subprotocols = ["realtime", f"openai-insecure-api-key.{key}"]
    return connect(worker.get_websocket_url(path, auth_id=None, **query), subprotocols=subprotocols)


def test_client_secret_carries_its_session_and_counts_against_its_key(client, chat, agent_worker):
    fields = {"type": "realtime", "model": "agent", "instructions": "Parle français."}
    secret = client.with_options(api_key=LIMITED_KEY).realtime.client_secrets.create(
        session=fields, expires_after={"anchor": "created_at", "seconds": 60}
    )
    assert secret.expires_at == pytest.approx(time.time() + 60, abs=10)
    with connect_as_browser(agent_worker, secret.value) as socket:
        assert socket.subprotocol == "realtime"
        assert (
            json.loads(socket.recv())["session"]["instructions"]
            == secret.session.instructions
            == "Parle français."
        )
        socket.send(json.dumps({"type": "response.create"}))
        while (event := json.loads(socket.recv()))["type"] != "response.done":
            pass
        assert event["response"]["status"] == "completed"  # with max_streams = 1
        for key in (secret.value, LIMITED_KEY):
            with pytest.raises(InvalidStatus, match="429"):
                connect_as_browser(agent_worker, key, model="agent")
    assert secret.value not in agent_worker.output


def test_client_secret_opens_no_other_route(client, agent_worker):
    token = client.realtime.client_secrets.create().value
    headers = {"Authorization": f"Bearer {token}"}
    assert httpx.get(f"{agent_worker.url}/v1/models", headers=headers).status_code == 401
    assert (
        httpx.post(f"{agent_worker.url}/v1/realtime/client_secrets", headers=headers, json={}).status_code
        == 401
    )
    assert "gateway_key_streams" not in httpx.get(f"{agent_worker.url}/metrics", headers=headers).text
    for path in ("/api/chat", "/v1/tts/stream", kyutai.ASR_PATH):
        with pytest.raises(InvalidStatus, match="401"):
            connect_as_browser(agent_worker, token, path)


def test_secret_of_another_replica_is_valid_until_it_expires(agent_worker):
    def create_secret(key=API_KEY, seconds=60):
        return create_client_secret(
            key.encode(), "unnamed", int(time.time()) + seconds, {"type": "transcription"}
        )

    with connect_as_browser(agent_worker, token := create_secret()) as socket:
        assert json.loads(socket.recv())["session"]["type"] == "transcription"
    modified_token = token[:-9] + ("A" if token[-9] != "A" else "B") + token[-8:]
    for invalid_token in (create_secret(seconds=-1), create_secret("revoked"), modified_token, "ek_", "ek_A"):
        with pytest.raises(InvalidStatus, match="401"):
            connect_as_browser(agent_worker, invalid_token)


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"expires_after": {"seconds": 7201}}, "expires_after.seconds"),
        ({"session": {"model": "absent"}}, "model"),
        ({"session": {"model": 1}}, "session.model"),
        ({"session": {"model": "agent", "instructions": " ".join(map(str, range(5000)))}}, "session"),
    ],
)
def test_invalid_secret_request_is_rejected_by_name(agent_worker, body, param):
    assert agent_worker.http.post("/v1/realtime/client_secrets", json=body).json()["error"]["param"] == param


def test_admitted_conversation_keeps_its_slots_when_the_module_is_full(client, chat, agent_worker, question):
    with open_session(client) as session, ExitStack() as exit_stack:
        for index in range(STT_SLOT_COUNT):
            socket = exit_stack.enter_context(connect(agent_worker.get_websocket_url(kyutai.ASR_PATH)))
            assert wire.unpack_message(socket.recv())["type"] == (
                "Ready" if index < STT_SLOT_COUNT - 1 else "Error"
            )
        with pytest.raises(InvalidStatus, match="503"):
            connect(agent_worker.get_websocket_url("/v1/realtime", model="agent"))
        assert agent_worker.get_module_health("hibari")["used_slots"] == 1
        session.send_speech(question)
        assert session.receive_until("response.done").response.status == "completed"


def test_batch_size_limits_the_conversations(client, chat, agent_worker):
    with open_session(client, "short_timeout"), pytest.raises(InvalidStatus, match="503"):
        connect(agent_worker.get_websocket_url("/v1/realtime", model="short_timeout"))


def test_idle_conversation_releases_its_slots_and_takes_them_again():
    module = FakeRecognizer("stt", LimitsConfig(), Metrics(), batch_size=1)

    async def run_conversation():
        reservations = SlotReservations(idle_seconds=10)
        reservations.reserve_modules([module])
        task = asyncio.create_task(reservations.release_when_idle())
        used_slot_counts = []
        for seconds in (9, 9, 21):
            await asyncio.sleep(seconds)
            used_slot_counts.append(module.get_status().used_slots)
            reservations.record_use()
        task.cancel()
        assert [*used_slot_counts, module.get_status().used_slots] == [1, 1, 0, 1]

    FakeClock().run(run_conversation())
