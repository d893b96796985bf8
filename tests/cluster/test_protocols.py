"""Conversations, client secrets and Deepgram's routes, through HAProxy."""

import json

import pytest
from openai import OpenAI
from websockets.sync.client import connect

from testing import kyutai
from testing.fake_chat import DEFAULT_TEXT
from testing.worker import API_KEY
from tests.agent.session import get_transcript, open_session
from tests.conftest import SENTENCE
from tests.openai_api.realtime import encode_s16


def test_client_secret_opens_a_conversation_on_every_replica(proxy, replicas, replica_speech):
    with OpenAI(base_url=f"{proxy.url}/v1", api_key=API_KEY, max_retries=0) as client:
        token = client.realtime.client_secrets.create(session={"type": "realtime", "model": "agent"}).value
    for server in (proxy, *replicas):
        with OpenAI(base_url=f"{server.url}/v1", api_key=token) as client, open_session(client) as session:
            session.send_speech(replica_speech)
            response = session.receive_until("response.done").response
            while response.status == "cancelled":  # the voice paused, and then went on
                response = session.receive_until("response.done").response
            assert get_transcript(response) == DEFAULT_TEXT
    assert token not in proxy.output


@pytest.mark.parametrize("is_live", [False, True])
def test_deepgram_routes(proxy, replica_speech, is_live):
    if is_live:
        url = proxy.get_websocket_url("/v1/listen", auth_id=None, encoding="linear16", sample_rate=24_000)
        with connect(url, subprotocols=["token", API_KEY]) as socket:
            socket.send(encode_s16(replica_speech))
            socket.send(json.dumps({"type": "CloseStream"}))
            channels = [
                message["channel"] for message in map(json.loads, socket) if message["type"] == "Results"
            ]
    else:
        headers, wav = {"Authorization": f"Token {API_KEY}"}, kyutai.encode_audio(replica_speech)
        channels = proxy.http.post("/v1/listen", headers=headers, content=wav).json()["results"]["channels"]
    transcript = " ".join(channel["alternatives"][0]["transcript"] for channel in channels)
    assert kyutai.count_word_errors(SENTENCE, transcript) <= 2
