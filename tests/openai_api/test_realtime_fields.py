"""Each field of a realtime session is honored, rejected by name, or has no effect on the meaning."""

import pytest
from openai.types.beta.realtime import session_update_event_param, transcription_session_update_param
from openai.types.realtime import (
    RealtimeAudioConfigInputParam,
    RealtimeAudioConfigOutputParam,
    RealtimeSessionCreateRequestParam,
    RealtimeTranscriptionSessionCreateRequestParam,
)

from gateway.protocols.openai.realtime.beta_fields import convert_beta_fields
from gateway.protocols.openai.realtime.llm_settings import AgentSettings
from gateway.protocols.openai.realtime.settings import (
    AudioInputSettings,
    AudioOutputSettings,
    SessionSettings,
)
from testing import kyutai
from tests.openai_api.realtime import (
    TRANSCRIPTION_COMPLETED,
    append_audio,
    extract_audio,
    open_transcription_session,
    receive_until,
    request_response,
    update_input_settings,
)


def test_beta_client_transcribes_g711(client, worker, speech):
    # The beta client defaults to wss.
    client = client.with_options(websocket_base_url=worker.get_websocket_url("/v1", auth_id=None))
    with client.beta.realtime.connect(model="gpt-4o-transcribe") as socket:
        session = {"input_audio_format": "g711_ulaw", "turn_detection": None}
        socket.transcription_session.update(
            session=session | {"input_audio_transcription": {"language": "en"}}
        )
        assert (
            receive_until(socket, "transcription_session.updated")[-1].session.input_audio_format
            == "g711_ulaw"
        )
        append_audio(socket, kyutai.encode_audio(speech, "mulaw", "pcm_mulaw", 8000))
        socket.input_audio_buffer.commit()
        assert "market" in receive_until(socket, TRANSCRIPTION_COMPLETED)[-1].transcript


def test_beta_fields_set_their_current_equivalents(client):
    with open_transcription_session(client, format={"type": "audio/pcm", "rate": 16_000}) as socket:
        session = {"input_audio_format": "pcm16", "input_audio_transcription": {"language": "fr"}}
        socket.session.update(session=session | {"turn_detection": {"silence_duration_ms": 900}})
        settings = receive_until(socket, "session.updated")[-1].session.audio.input
    assert (settings.format.rate, settings.transcription.language) == (24_000, "fr")
    assert settings.turn_detection.silence_duration_ms == 900


def test_beta_output_fields_apply_to_session_and_response(client):
    with client.realtime.connect(model="piper") as socket:
        socket.session.update(session={"output_audio_format": "g711_alaw", "voice": "ljspeech", "speed": 1.1})
        output = receive_until(socket, "session.updated")[-1].session.audio.output
        assert (output.format.type, output.voice, output.speed) == ("audio/pcma", "ljspeech", 1.1)
        byte_counts = []
        for fields in ({}, {"output_audio_format": "pcm16"}):
            request_response(socket, "We went to the market.", **fields)
            byte_counts.append(len(extract_audio(receive_until(socket, "response.done"))))
    assert byte_counts[1] / byte_counts[0] == pytest.approx(6, rel=0.4)


@pytest.mark.parametrize(
    ("session", "param"),
    [
        ({"input_audio_format": "opus"}, "input_audio_format"),
        ({"output_audio_format": {"type": "audio/pcmu"}}, "output_audio_format"),
        ({"input_audio_format": "pcm16", "audio": {"input": {"format": {}}}}, "input_audio_format"),
        ({"voice": "alloy", "audio": "text"}, "voice"),
        ({"voice": "absent"}, "voice"),
        ({"input_audio_sample_rate": 8000}, "input_audio_sample_rate"),
        ({"audio": {"format": {"type": "audio/pcmu"}}}, "audio.format"),
        ({"audio": {"input": {"language": "de"}}}, "audio.input.language"),
        ({"audio": {"input": {"format": {"channels": 2}}}}, "audio.input.format.channels"),
        (
            {"input_audio_transcription": {"model": "gpt-4o-transcribe-diarize"}},
            "audio.input.transcription.model",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
    ],
)
def test_unsupported_session_field_is_rejected_by_name(client, session, param):
    with open_transcription_session(client) as socket:
        expected = update_input_settings(socket)
        socket.send({"type": "session.update", "session": session})
        assert socket.recv().error.param == param
        assert update_input_settings(socket) == expected


@pytest.mark.parametrize(
    ("session", "response", "param"),
    [
        ({"modalities": ["text"]}, {}, "output_modalities"),
        ({}, {"output_modalities": ["text"]}, "output_modalities"),
        ({}, {"tool_choice": "required"}, "tool_choice"),
        ({}, {"voice": "absent"}, "voice"),
    ],
)
def test_unsupported_response_is_rejected_by_name(client, session, response, param):
    with client.realtime.connect(model="piper") as socket:
        socket.session.update(session=session)
        receive_until(socket, "session.updated")
        request_response(socket, "Hello.", **response)
        assert socket.recv().error.param == param


def test_session_accepts_its_own_description(client):
    with client.realtime.connect(model="piper") as socket:
        session = socket.recv().session.to_dict()
        socket.session.update(session=session)
        assert receive_until(socket, "session.updated")[-1].session.to_dict() == session


@pytest.mark.parametrize(
    ("sdk_type", "model"),
    [
        (session_update_event_param.Session, SessionSettings),
        (transcription_session_update_param.Session, SessionSettings),
        (RealtimeSessionCreateRequestParam, SessionSettings),
        (RealtimeTranscriptionSessionCreateRequestParam, SessionSettings),
        (session_update_event_param.Session, AgentSettings),
        (RealtimeSessionCreateRequestParam, AgentSettings),
        (RealtimeAudioConfigInputParam, AudioInputSettings),
        (RealtimeAudioConfigOutputParam, AudioOutputSettings),
    ],
)
def test_every_sdk_field_is_known(sdk_type, model):
    fields = dict.fromkeys(sdk_type.__annotations__)
    names = convert_beta_fields(fields) if issubclass(model, SessionSettings) else fields
    assert set(names) <= {*model.model_fields, *model.IGNORED_FIELDS}
