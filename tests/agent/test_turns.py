"""Spoken turns: their ends, speculation and barge-in."""

import time

import numpy as np
from websockets.sync.client import connect

from gateway.audio.ogg import OggOpusWriter
from gateway.audio.opus import OggOpusReader
from gateway.wire import tags
from testing import kyutai
from testing.fake_chat import DEFAULT_TEXT, ScriptedReply
from testing.kyutai import FRAME_SAMPLES, SAMPLE_RATE, make_silence
from tests.agent.session import get_transcript, list_messages, open_session
from tests.conftest import synthesize_speech
from tests.openai_api.realtime import TRANSCRIPTION_COMPLETED, append_audio

LONG_REPLY = " ".join(f"The office on floor {index} opens at nine in the morning." for index in range(1, 13))
SPEECH_STARTED = "input_audio_buffer.speech_started"
TEXT_ONLY = {"output_modalities": ["text"]}


def read_metric(worker, name, labels):
    lines = worker.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"{name}{{") and labels in line)


def test_each_spoken_turn_gets_a_reply_that_was_begun_in_the_pause(client, chat, agent_worker, question):
    used_count = read_metric(agent_worker, "gateway_agent_speculations_total", "used")
    with open_session(client) as session:
        for _ in range(2):
            session.send_speech(question)
            assert get_transcript(session.receive_until("response.done").response) == DEFAULT_TEXT
    event_types = [event.type.rpartition(".")[2] for event in session.events if "delta" not in event.type]
    assert event_types[1:8] == [
        "speech_started",
        "speech_stopped",
        "committed",
        "added",
        "done",
        "completed",
        "created",
    ]
    first, second = (event.transcript for event in session.filter_events(TRANSCRIPTION_COMPLETED))
    assert "office open" in first and "office open" in second
    assert list_messages(chat.requests[-1])[1:] == [
        ("user", first),
        ("assistant", DEFAULT_TEXT),
        ("user", second),
    ]
    assert read_metric(agent_worker, "gateway_agent_speculations_total", "used") == used_count + 2
    assert read_metric(agent_worker, "gateway_agent_stage_seconds_count", 'stage="llm"') >= 2


def test_speculative_reply_is_discarded_when_the_speaker_continues(
    client, chat, agent_worker, question, interruption
):
    chat.replies.append(ScriptedReply("A wrong guess. ", [("cancel_order", "{}")], stalls_at_end=True))
    with open_session(client, turn_detection={"type": "server_vad", "silence_duration_ms": 1500}) as session:
        session.send_speech(question, silence_seconds=0.4)
        agent_worker.wait_until(lambda: chat.requests)
        session.send_speech(interruption)
        assert get_transcript(session.receive_until("response.done").response) == DEFAULT_TEXT
    assert chat.aborted_requests[0] is chat.requests[0]
    assert len(session.filter_events("response.created")) == 1 and "guess" not in str(session.events)
    (completed,) = session.filter_events(TRANSCRIPTION_COMPLETED)
    assert "office" in completed.transcript and "talking" in completed.transcript
    assert list_messages(chat.requests[-1])[1:] == [("user", completed.transcript)]


def test_semantic_vad_waits_inside_a_number_where_a_timeout_does_not(client, chat):
    groups = [synthesize_speech(text) for text in ("My number is four, one, five.", "Nine, two, seven.")]
    pcm = np.concatenate(
        [np.trim_zeros(groups[0] * (np.abs(groups[0]) > 0.003)), make_silence(0.8), groups[1]]
    )
    counts = []
    for detection_type in ("semantic_vad", "server_vad"):
        with open_session(
            client, turn_detection={"type": detection_type, "create_response": False}
        ) as session:
            session.send_speech(pcm)
            session.update()
            counts.append(len(session.filter_events("input_audio_buffer.committed")))
    assert counts == [1, 2] and not chat.requests


def test_turn_ends_when_the_audio_stops_in_a_pause(client, chat, question):
    with open_session(
        client, turn_detection={"type": "semantic_vad", "eagerness": "low"}, **TEXT_ONLY
    ) as session:
        session.send_speech(question, silence_seconds=0.3)
        assert session.receive_until("response.done").response.status == "completed"


def test_committed_g711_turn_is_answered_on_request(client, chat, question):
    audio_input = {"format": {"type": "audio/pcmu"}, "turn_detection": None}
    with open_session(client, audio={"input": audio_input}, **TEXT_ONLY) as session:
        append_audio(session.socket, kyutai.encode_audio(question, "mulaw", "pcm_mulaw", 8000))
        session.send("input_audio_buffer.commit")
        session.request_response()
    (request,) = chat.requests
    assert "office" in request["messages"][-1]["content"]


def test_barge_in_aborts_the_language_model_and_keeps_only_played_words(client, chat, interruption):
    chat.replies.append(ScriptedReply(f"{LONG_REPLY} ", stalls_at_end=True))
    with open_session(client) as session, session.open_microphone() as play_audio:
        session.send("response.create")
        session.receive_until("response.output_audio.delta")
        start_time = time.monotonic()
        play_audio(np.concatenate([make_silence(1), interruption]))
        session.receive_until(SPEECH_STARTED)
        played_seconds, event_count = time.monotonic() - start_time, len(session.events)
        cancelled = session.receive_until("response.done").response
        assert not any(event.type.endswith("audio.delta") for event in session.events[event_count:])
        assert session.receive_until("response.done").response.status == "completed"
    assert (cancelled.status, cancelled.status_details.reason) == ("cancelled", "turn_detected")
    transcript = get_transcript(cancelled)
    assert LONG_REPLY.startswith(transcript) and 2 <= len(transcript.split()) <= 5 * played_seconds
    assert chat.aborted_requests[0] is chat.requests[0]
    assert list_messages(chat.requests[-1])[1] == ("assistant", transcript)


def test_barge_in_truncates_a_finished_reply_that_is_still_playing(client, chat, interruption):
    chat.replies.append(ScriptedReply(LONG_REPLY))
    with open_session(client) as session, session.open_microphone() as play_audio:
        assert session.request_response().status == "completed"
        play_audio(interruption)
        session.receive_until("response.done")
    role, text = list_messages(chat.requests[-1])[1]
    assert role == "assistant" and LONG_REPLY.startswith(text) and 0 < len(text) < len(LONG_REPLY) * 0.8


def test_short_sound_without_words_does_not_interrupt(client, chat):
    filler = synthesize_speech("Hmm.")
    with open_session(client, turn_detection={"type": "server_vad", "create_response": False}) as session:
        session.send_speech(filler, silence_seconds=1)
        session.receive_until(TRANSCRIPTION_COMPLETED)  # the VAD takes it for speech
        session.events.clear()
        chat.replies.append(ScriptedReply("The office opens at nine. It ", stalls_at_end=True))
        session.send("response.create")
        session.receive_until("response.output_audio.delta")
        session.send_speech(filler, silence_seconds=1)
        session.update()
        assert not session.filter_events(SPEECH_STARTED, "input_audio_buffer.committed", "response.done")
        session.send_speech(synthesize_speech("Stop."), silence_seconds=1)
        assert session.receive_until("response.done").response.status_details.reason == "turn_detected"


def test_turn_waits_for_the_response_if_it_may_not_interrupt(client, chat, question):
    chat.replies.append(ScriptedReply(stalls_at_end=True))
    with open_session(
        client, turn_detection={"type": "server_vad", "interrupt_response": False}, **TEXT_ONLY
    ) as session:
        session.send("response.create")
        session.send_speech(question)
        session.receive_until(TRANSCRIPTION_COMPLETED)
        session.send("response.cancel")
        assert session.receive_until("response.done").response.status_details.reason == "client_cancelled"
        assert session.receive_until("response.done").response.status == "completed"


def test_idle_timeout_prompts_a_silent_caller(client, chat):
    detection = {"type": "server_vad", "idle_timeout_ms": 1000}
    with open_session(client, turn_detection=detection, **TEXT_ONLY) as session, session.open_microphone():
        session.request_response()
        session.receive_until("input_audio_buffer.timeout_triggered")
        session.receive_until("response.done")
    assert [role for role, _ in list_messages(chat.requests[1])] == ["system", "assistant", "user"]


def test_duplex_route_gives_one_frame_for_each_frame_and_stops_at_a_barge_in(
    agent_worker, client, chat, question, interruption
):
    chat.respond = lambda body: ScriptedReply(DEFAULT_TEXT if "stop" in str(body).lower() else LONG_REPLY)
    writer, reader, texts, chunks = OggOpusWriter(), OggOpusReader(), [], []
    with connect(agent_worker.get_websocket_url("/api/chat")) as socket:

        def exchange_frames(pcm):
            for frame in pcm.reshape(-1, FRAME_SAMPLES):
                socket.send(tags.AUDIO + writer.encode(frame))
                while (message := socket.recv())[:1] != tags.AUDIO:
                    assert message[:1] in (tags.TEXT, tags.PING), message
                    texts.append(message[1:].decode())
                chunks.extend(reader.decode(message[1:]))

        def exchange_silence_until(text):
            while text not in "".join(texts):
                exchange_frames(make_silence(0.08))
                time.sleep(0.02)

        assert socket.recv() == tags.HANDSHAKE
        list(reader.decode(socket.recv()[1:]))
        socket.send(tags.AUDIO + writer.headers + writer.encode(make_silence(0.08)))
        exchange_frames(question)
        exchange_silence_until("morning.")
        exchange_frames(interruption)
        exchange_silence_until("number?")
    sent_words = "".join(texts).removesuffix(DEFAULT_TEXT).split()
    role, text = list_messages(chat.requests[-1])[2]
    assert role == "assistant" and LONG_REPLY.startswith(text) and len(sent_words) < 20
    assert abs(len(text.split()) - len(sent_words)) <= 2
    wav = kyutai.encode_audio(np.concatenate(chunks), sample_rate=SAMPLE_RATE)
    transcript = client.audio.transcriptions.create(model="whisper", file=wav).text
    assert "in the morning" in transcript and "help with that" in transcript
