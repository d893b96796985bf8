import pytest
from websockets.sync.client import connect

from tests.conftest import SENTENCE
from tests.openai_api.multiplexed import collect_contexts, receive_message, send_message

LONG_TEXT = f"{SENTENCE} " * 55


@pytest.fixture
def socket(worker):
    with connect(worker.get_websocket_url("/v1/tts/stream"), max_queue=None) as socket:
        metadata = receive_message(socket)
        assert (metadata["type"], metadata["sample_rate"], metadata["max_contexts"]) == (
            "metadata",
            24_000,
            8,
        )
        assert metadata["languages"] == ["en"]
        yield socket


def get_audio_seconds(messages):
    return sum(len(message["audio"]) for message in messages) / 48_000


def test_each_context_ends_once_with_binary_or_json_audio(socket):
    send_message(socket, "speak", "é", text=SENTENCE, binary=True)
    send_message(socket, "speak", "b", text=SENTENCE, max_frames=7, lang="EN", seed=1, temperature=0.7)
    send_message(socket, "speak", "c", text="…")
    contexts = collect_contexts(socket, 3)
    for context_id, reason in {"é": "aeos", "b": "max_frames", "c": "aeos"}.items():
        *audio, end = contexts[context_id]
        assert (end["type"], end["reason"]) == ("end", reason)
        assert end["audio_s"] == pytest.approx(get_audio_seconds(audio), abs=0.001)
        assert all(
            ("binary" in message) == (context_id == "é") and get_audio_seconds([message]) <= 0.48
            for message in audio
        )
    assert (contexts["b"][-1]["frames"], contexts["c"][-1]["ttfa_ms"]) == (7, None)
    assert contexts["é"][-1]["ttfa_ms"] > 0


def test_cancel_reports_sent_audio_and_releases_the_id(socket, worker):
    send_message(socket, "speak", "a", text=LONG_TEXT)
    first = receive_message(socket)
    send_message(socket, "cancel", "a")
    send_message(socket, "cancel", "a")
    *audio, end = collect_contexts(socket, 1)["a"]
    assert (end["reason"], end["audio_s"]) == (
        "cancelled",
        pytest.approx(get_audio_seconds([first, *audio]), abs=0.001),
    )
    assert worker.get_module_health("piper")["used_slots"] == 0
    send_message(socket, "speak", "a", text="Again.")
    assert collect_contexts(socket, 1)["a"][-1]["reason"] == "aeos"


def test_duplicate_id_and_excess_context_are_rejected_without_affecting_others(socket):
    for context_id in "0123456708":
        send_message(socket, "speak", context_id, text=LONG_TEXT)
    for context_id in "01234567":
        send_message(socket, "cancel", context_id)
    outcomes = {
        context_id: [
            message.get("code") or message["reason"] for message in messages if message["type"] != "audio"
        ]
        for context_id, messages in collect_contexts(socket, 10).items()
    }
    assert outcomes.pop("0") == ["invalid_request", "cancelled"]
    assert outcomes.pop("8") == ["too_many_contexts"]
    assert list(outcomes.values()) == [["cancelled"]] * 7


@pytest.mark.parametrize(
    ("message", "context_id"),
    [
        (b"binary", None),
        ("{", None),
        ("[]", None),
        ("[" * 5000, None),
        ('{"type": "speak", "context_id": "a", "text": "\\ud800"}', None),
        ('{"type": "sing", "context_id": "a"}', "a"),
        ('{"type": "speak", "context_id": 1, "text": "Hi."}', None),
        ('{"type": "speak", "context_id": "a"}', "a"),
        ('{"type": "speak", "context_id": "a", "text": "Hi.", "voice": "nobody"}', "a"),
    ],
    ids=range(9),
)
def test_invalid_message_leaves_the_connection_open(socket, message, context_id):
    socket.send(message)
    (error,) = collect_contexts(socket, 1)[context_id]
    assert (error["type"], error["code"]) == ("error", "invalid_request")


def test_disconnect_cancels_all_contexts(socket, worker):
    def get_server_stats():
        return worker.http.get("/health").json()["server"]

    initial_count = get_server_stats().get("client_gone", 0)
    send_message(socket, "speak", "a", text=LONG_TEXT)
    receive_message(socket)
    assert get_server_stats()["ws_sockets"] == 1
    socket.close()
    worker.wait_until(lambda: get_server_stats()["ws_sockets"] == get_server_stats()["jobs"] == 0)
    assert get_server_stats()["client_gone"] == initial_count + 1
