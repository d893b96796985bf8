import numpy as np
import pytest
import soxr
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from testing import kyutai
from testing.kyutai import SAMPLE_RATE, make_silence, normalize_transcript
from tests.conftest import SENTENCE
from tests.openai_api.realtime import (
    TRANSCRIPTION_COMPLETED,
    append_audio,
    encode_s16,
    extract_audio,
    filter_events,
    open_transcription_session,
    receive_until,
    request_response,
    update_input_settings,
)

SERVER_EVENT_ADAPTER = TypeAdapter(RealtimeServerEvent)


def validate_events(events):
    for event in events:
        SERVER_EVENT_ADAPTER.validate_python(event.to_dict())


def test_server_vad_detects_turns_and_silence_holds_no_slot(client, worker, speech):
    with open_transcription_session(
        client, turn_detection={"type": "server_vad", "silence_duration_ms": 700}
    ) as socket:
        append_audio(
            socket,
            encode_s16(
                np.concatenate([make_silence(2), speech, make_silence(1.5), speech, make_silence(1.5)])
            ),
        )
        events = receive_until(socket, TRANSCRIPTION_COMPLETED) + receive_until(
            socket, TRANSCRIPTION_COMPLETED
        )
        append_audio(socket, encode_s16(make_silence(3)))
        update_input_settings(socket)
        assert worker.get_module_health("whisper")["used_slots"] == 0
    validate_events(events)
    first, second = filter_events(events, "input_audio_buffer.committed")
    assert (first.previous_item_id, second.previous_item_id) == (None, first.item_id)
    for turn, start in ((first, 2), (second, 3.5 + len(speech) / SAMPLE_RATE)):
        turn_events = [event for event in events if getattr(event, "item_id", None) == turn.item_id]
        deltas = [event for event in turn_events if event.type.endswith(".delta")]
        started, stopped, _, completed = (event for event in turn_events if event not in deltas)
        assert started.audio_start_ms / 1000 == pytest.approx(start - 0.3, abs=0.3)
        assert stopped.audio_end_ms / 1000 == pytest.approx(start + len(speech) / SAMPLE_RATE + 0.7, abs=0.5)
        assert normalize_transcript(completed.transcript) == normalize_transcript(SENTENCE)
        assert "".join(event.delta for event in deltas) == completed.transcript


def test_committed_turn_may_contain_a_long_pause(client, speech):
    pcm = np.concatenate([speech, make_silence(4), speech])
    with open_transcription_session(
        client, transcription={"model": "gpt-realtime-whisper", "language": "en"}
    ) as socket:
        append_audio(socket, encode_s16(pcm), chunk_bytes=4801)  # splits samples
        socket.input_audio_buffer.commit()
        events = receive_until(socket, TRANSCRIPTION_COMPLETED)
    assert not filter_events(events, "input_audio_buffer.speech_started")
    assert normalize_transcript(events[-1].transcript) == normalize_transcript(f"{SENTENCE} {SENTENCE}")
    assert events[-1].usage.seconds == pytest.approx(len(pcm) / SAMPLE_RATE, abs=0.01)


@pytest.mark.parametrize(("format_name", "law"), [("pcmu", "mulaw"), ("pcma", "alaw")])
def test_g711_input_and_output(client, speech, format_name, law):
    with open_transcription_session(
        client, format={"type": f"audio/{format_name}"}, turn_detection=None
    ) as socket:
        append_audio(socket, kyutai.encode_audio(speech, law, f"pcm_{law}", 8000), chunk_bytes=160)
        socket.input_audio_buffer.commit()
        assert "market" in receive_until(socket, TRANSCRIPTION_COMPLETED)[-1].transcript
        request_response(
            socket, "We went to the market.", audio={"output": {"format": {"type": f"audio/{format_name}"}}}
        )
        append_audio(socket, extract_audio(receive_until(socket, "response.done")))
        socket.input_audio_buffer.commit()
        assert "market" in receive_until(socket, TRANSCRIPTION_COMPLETED)[-1].transcript.lower()


def test_clear_discards_audio_and_a_new_format_applies(client, speech):
    with open_transcription_session(client, turn_detection=None) as socket:
        append_audio(socket, encode_s16(speech))
        socket.input_audio_buffer.clear()
        receive_until(socket, "input_audio_buffer.cleared")
        append_audio(socket, encode_s16(make_silence(1)))
        socket.input_audio_buffer.commit()
        assert receive_until(socket, TRANSCRIPTION_COMPLETED)[-1].transcript == ""
        assert (
            update_input_settings(socket, format={"type": "audio/pcm", "rate": 16_000}).turn_detection is None
        )
        append_audio(socket, encode_s16(soxr.resample(speech, SAMPLE_RATE, 16_000)))
        socket.input_audio_buffer.commit()
        assert normalize_transcript(
            receive_until(socket, TRANSCRIPTION_COMPLETED)[-1].transcript
        ) == normalize_transcript(SENTENCE)


def test_stalled_client_releases_its_slot_and_keeps_its_transcript(client, worker, speech):
    with open_transcription_session(client, turn_detection=None) as socket:
        append_audio(socket, encode_s16(speech))
        update_input_settings(socket)
        worker.wait_until(lambda: worker.get_module_health("whisper")["used_slots"] == 0)
        socket.input_audio_buffer.commit()
        assert normalize_transcript(
            receive_until(socket, TRANSCRIPTION_COMPLETED)[-1].transcript
        ) == normalize_transcript(SENTENCE)


@pytest.mark.parametrize(
    ("event", "code"),
    [
        ({"type": "input_audio_buffer.commit"}, "input_audio_buffer_commit_empty"),
        ({"type": "input_audio_buffer.append", "audio": "?"}, "invalid_request"),
        ({"type": "response.cancel", "response_id": "resp_1"}, "response_cancel_not_active"),
        ({"type": "response.create"}, "invalid_request"),
        ({"type": "conversation.item.delete", "item_id": "a"}, "invalid_request"),
        ({"type": "session.update", "session": {"model": "unknown"}}, "model_not_found"),
        (
            {"type": "session.update", "session": {"audio": {"output": {"voice": "unknown"}}}},
            "invalid_request",
        ),
        (
            {
                "type": "session.update",
                "session": {"audio": {"input": {"transcription": {"language": "xx"}}}},
            },
            "invalid_request",
        ),
    ],
)
def test_rejected_event_leaves_the_session_unchanged(client, event, code):
    with open_transcription_session(client, transcription={"language": "fr"}) as socket:
        socket.send(event | {"event_id": "event_1"})
        error = socket.recv().error
        assert (error.code, error.event_id) == (code, "event_1")
        assert update_input_settings(socket).transcription.language == "fr"


def test_responses_complete_in_order_with_their_metadata(client):
    with client.realtime.connect(model="gpt-realtime-2.1-mini") as socket:
        socket.session.update(session={"type": "realtime", "audio": {"output": {"voice": "marin"}}})
        request_response(socket, "We paid $12 at the market.", metadata={"turn": "1"})
        request_response(socket, "Goodbye.", metadata={"turn": "2"})
        first, second = receive_until(socket, "response.done"), receive_until(socket, "response.done")
    validate_events(first + second)
    assert filter_events(first, "response.created")[0].response.metadata == {"turn": "1"}
    assert [(events[-1].response.status, events[-1].response.metadata) for events in (first, second)] == [
        ("completed", {"turn": "1"}),
        ("completed", {"turn": "2"}),
    ]
    wav = kyutai.encode_audio(np.frombuffer(extract_audio(first), "<i2") / 32768)
    assert "market" in client.audio.transcriptions.create(model="whisper", file=wav).text.lower()


def test_cancel_ends_a_response_once_and_releases_its_slot(client, worker):
    with client.realtime.connect(model="piper") as socket:
        request_response(socket, f"{SENTENCE} " * 55)
        socket.response.cancel(
            response_id=receive_until(socket, "response.output_audio.delta")[-1].response_id
        )
        assert receive_until(socket, "response.done")[-1].response.status == "cancelled"
        assert worker.get_module_health("piper")["used_slots"] == 0
        socket.response.cancel()
        assert socket.recv().error.code == "response_cancel_not_active"


def test_unknown_model_rejects_the_upgrade(worker):
    with pytest.raises(InvalidStatus, match="404"):
        connect(worker.get_websocket_url("/v1/realtime", model="unknown"))
