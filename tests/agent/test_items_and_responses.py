"""The history, tools and failures, with text input."""

import base64
import json
import sys

import numpy as np
import pytest

from testing import kyutai
from testing.fake_chat import DEFAULT_TEXT, ScriptedReply
from tests.agent.conftest import INSTRUCTIONS, LLM_KEY
from tests.agent.session import get_transcript, list_messages, open_session
from tests.openai_api.realtime import encode_s16, extract_audio
from tests.openai_api.snippets import extract_snippet, run_command

TEXT_ONLY = {"output_modalities": ["text"]}
WEATHER_TOOL = {"type": "function", "name": "get_weather", "parameters": {"type": "object"}}


def test_audio_response_has_the_documented_events(client, chat):
    text = "**Done**. Your order of $1,250.50 ships today!\n\nAnything else? 😀"
    chat.replies.append(ScriptedReply(text))
    with open_session(client) as session:
        user_item = session.add_text("Where is my order?")
        session.events.clear()
        response = session.request_response(metadata={"topic": "order"})
    assert list(dict.fromkeys(event.type for event in session.events if "delta" not in event.type)) == [
        *("response.created", "response.output_item.added", "conversation.item.added"),
        *("response.content_part.added", "response.output_audio.done"),
        *("response.output_audio_transcript.done", "response.content_part.done", "conversation.item.done"),
        *("response.output_item.done", "response.done"),
    ]
    assert session.filter_events("conversation.item.added")[0].previous_item_id == user_item.id
    deltas = [event.delta for event in session.filter_events("response.output_audio_transcript.delta")]
    assert "".join(deltas) == get_transcript(response) == text and len(deltas) >= 9
    assert (response.status, response.metadata, response.usage.input_tokens) == (
        "completed",
        {"topic": "order"},
        20,
    )
    assert list(response.latency_ms) == ["transcription", "llm", "speech", "end_of_turn"]
    wav = kyutai.encode_audio(np.frombuffer(extract_audio(session.events), "<i2") / 32768)
    transcript = client.audio.transcriptions.create(model="whisper", file=wav).text
    assert "ships today" in transcript and "sterisk" not in transcript
    (request,) = chat.requests
    assert list_messages(request) == [("system", INSTRUCTIONS), ("user", "Where is my order?")]
    assert (request["model"], request["seed"], request["max_tokens"]) == ("scripted", 3, 1024)
    assert chat.headers[0]["Authorization"] == f"Bearer {LLM_KEY}"


def test_format_and_speed_apply_to_the_reply(client, chat):
    with open_session(client) as session:
        sizes = []
        for output in ({}, {"format": {"type": "audio/pcmu"}}, {"speed": 4}):
            session.events.clear()
            session.request_response(audio={"output": output})
            sizes.append(len(extract_audio(session.events)))
    assert [sizes[0] / size for size in sizes[1:]] == [pytest.approx(6, rel=0.02), pytest.approx(4, rel=0.3)]


def test_items_can_be_inserted_retrieved_and_deleted(client, chat):
    with open_session(client, instructions="Be brief.", **TEXT_ONLY) as session:
        first, second = session.add_text("One."), session.add_text("Two.")
        session.add_text("Noted.", "assistant", previous_item_id=first.id)
        session.add_text("It is Monday.", "system", previous_item_id="root")
        session.add_text("Three.")
        session.send("conversation.item.retrieve", item_id=second.id)
        assert session.receive_until("conversation.item.retrieved").item == second
        session.send("conversation.item.delete", item_id=second.id)
        assert session.receive_until("conversation.item.deleted").item_id == second.id
        response = session.request_response(max_output_tokens=50)
    assert response.output[0].content[0].text == DEFAULT_TEXT
    assert (
        "".join(event.delta for event in session.filter_events("response.output_text.delta")) == DEFAULT_TEXT
    )
    assert not session.filter_events("response.output_audio.delta")
    assert chat.requests[0]["max_tokens"] == 50
    assert list_messages(chat.requests[0]) == [
        *[("system", "Be brief.\n\nIt is Monday."), ("user", "One.")],
        *[("assistant", "Noted."), ("user", "Three.")],
    ]


def test_audio_item_is_transcribed_before_the_response(client, chat, question):
    content = [{"type": "input_audio", "audio": base64.b64encode(encode_s16(question)).decode()}]
    with open_session(client, **TEXT_ONLY) as session:
        session.send("conversation.item.create", item={"type": "message", "role": "user", "content": content})
        session.request_response()
    (completed,) = session.filter_events("conversation.item.input_audio_transcription.completed")
    assert "office" in completed.transcript
    assert list_messages(chat.requests[0])[1:] == [("user", completed.transcript)]


def test_truncation_keeps_only_the_played_words(client, chat):
    chat.replies.append(ScriptedReply("The office opens at nine. It closes at five, except on Fridays."))
    with open_session(client) as session:
        item_id = session.request_response().output[0].id
        transcripts = []
        for end_ms in (10**6, 0, 1900):
            session.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=end_ms)
            assert session.receive_until("conversation.item.truncated").audio_end_ms == end_ms
            session.send("conversation.item.retrieve", item_id=item_id)
            transcripts.append(
                session.receive_until("conversation.item.retrieved").item.content[0].transcript
            )
        session.request_response(**TEXT_ONLY)
    assert transcripts[0].endswith("Fridays.") and transcripts[1] == ""
    assert transcripts[2] in ("The office opens at nine.", "The office opens at nine. It")
    assert list_messages(chat.requests[1])[-1] == ("assistant", transcripts[2])


def test_tool_calls_and_their_outputs(client, chat):
    calls = [("get_weather", '{"city": "Oslo"}'), ("get_weather", '{"city": "Rome"}')]
    chat.replies.append(ScriptedReply("One moment.", calls))
    with open_session(client, tools=[WEATHER_TOOL]) as session:
        message, oslo, rome = session.request_response(
            tool_choice={"type": "function", "name": "get_weather"}
        ).output
        session.add_text("Are you there?")
        session.send(
            "conversation.item.create",
            item={"type": "function_call_output", "call_id": rome.call_id, "output": "Sun"},
        )
        assert session.request_response(tool_choice="none", **TEXT_ONLY).status == "completed"
    done_events = session.filter_events("response.function_call_arguments.done")
    assert [(event.name, event.arguments, event.output_index) for event in done_events] == [
        (*calls[0], 1),
        (*calls[1], 2),
    ]
    first, second = chat.requests
    assert first["tools"] == [
        {"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}
    ]
    assert (first["tool_choice"], "tools" in second) == ("required", False)
    assert list_messages(second)[1:] == [
        *[("assistant", message.content[0].transcript), ("tool", '{"status": "pending"}')],
        *[("tool", "Sun"), ("user", "Are you there?")],
    ]
    assert [call["id"] for call in second["messages"][1]["tool_calls"]] == [oslo.call_id, rome.call_id]


def test_out_of_band_response_runs_beside_the_conversation(client, chat, agent_worker):
    chat.replies.append(ScriptedReply("Let me think ", stalls_at_end=True))
    with open_session(client, **TEXT_ONLY) as session:
        first = session.add_text("One.")
        session.add_text("Two.")
        session.send("response.create")
        session.receive_until("response.output_text.delta")
        session.send("response.create")
        assert session.receive_until("error").error.code == "conversation_already_has_active_response"
        reference = {"type": "item_reference", "id": first.id}
        response = session.request_response(conversation="none", input=[reference], instructions="Classify.")
        assert (response.status, response.conversation_id) == ("completed", None)
        session.send("response.cancel")
        cancelled = session.receive_until("response.done").response
        assert (cancelled.status_details.reason, cancelled.output[0].status) == (
            "client_cancelled",
            "incomplete",
        )
        agent_worker.wait_until(lambda: chat.aborted_requests)
        session.request_response()
    assert list_messages(chat.requests[1]) == [("system", "Classify."), ("user", "One.")]
    assert list_messages(chat.requests[2])[1:] == [("user", "One. Two."), ("assistant", "Let me think")]


@pytest.mark.parametrize(
    ("model", "reply", "code", "message"),
    [
        ("unreachable", None, "llm_unavailable", "is unreachable"),
        ("short_timeout", ScriptedReply(first_token_seconds=60), "llm_timeout", "no token for 2 s"),
        ("short_timeout", ScriptedReply(stalls_at_end=True), "llm_timeout", "no token for 2 s"),
        ("agent", ScriptedReply(is_cut_off=True), "llm_failed", "cut off"),
        (
            "agent",
            ScriptedReply(f"no model for {LLM_KEY}", status=404),
            "llm_failed",
            "404: no model for [redacted]",
        ),
        (
            "agent",
            ScriptedReply(f"bad key {LLM_KEY[:7]}", status=401),
            "llm_failed",
            "401; check llm.api_key",
        ),
    ],
)
def test_language_model_failure_ends_only_the_response(client, chat, model, reply, code, message):
    chat.replies.append(reply)
    with open_session(client, model) as session:
        response = session.request_response()
        error = response.status_details.error
        assert (response.status, error.code) == ("failed", code)
        assert (
            message in error.message and "127.0.0.1" not in error.message and "llm-key" not in error.message
        )
        assert all(item.status == "incomplete" for item in response.output)
        assert session.request_response(**TEXT_ONLY).status == ("completed" if reply else "failed")


def test_reply_at_the_token_limit_is_incomplete_and_calls_no_tool(client, chat):
    chat.replies.append(ScriptedReply("It opens at", [("get_weather", '{"ci')], finish_reason="length"))
    with open_session(client) as session:
        response = session.request_response()
    assert (response.status, response.status_details.reason) == ("incomplete", "max_output_tokens")
    assert (len(response.output), get_transcript(response)) == (1, "It opens at")


def test_context_is_bounded_unless_truncation_is_disabled(client, chat):
    with open_session(client, "short_timeout", **TEXT_ONLY) as session:
        for index in range(10):
            session.add_text(f"Question {index}.")
            session.add_text(f"Answer {index}.", "assistant")
        session.request_response(conversation="none")
        session.update(truncation="disabled")
        session.request_response(conversation="none")
    bounded, whole = map(list_messages, chat.requests)
    assert (len(whole), bounded) == (20, whole[-10:])


@pytest.mark.parametrize(
    ("event", "param"),
    [
        ({"type": "session.update", "session": {"tools": [{"type": "mcp", "name": "a"}]}}, "tools.0.type"),
        ({"type": "session.update", "session": {"prompt": {"id": "pmpt_1"}}}, "prompt"),
        ({"type": "session.update", "session": {"llm": {"url": "http://127.0.0.1:1"}}}, "llm"),
        ({"type": "session.update", "session": {"model": "unreachable"}}, "model"),
        ({"type": "session.update", "session": {"tool_choice": "required"}}, "tool_choice"),
        ({"type": "session.update", "session": {"audio": {"output": {"voice": "absent"}}}}, "voice"),
        ({"type": "response.create", "response": {"conversation": "conv_1"}}, "conversation"),
        (
            {"type": "response.create", "response": {"input": [{"type": "item_reference", "id": "a"}]}},
            "item_id",
        ),
        (
            {
                "type": "conversation.item.create",
                "item": {"role": "user", "content": [{"type": "input_image"}]},
            },
            "item.content.0.type",
        ),
        (
            {
                "type": "conversation.item.create",
                "item": {"type": "function_call_output", "call_id": "a", "output": ""},
            },
            "item.call_id",
        ),
        ({"type": "conversation.item.create", "item": {"type": "message"}}, "item"),
        ({"type": "conversation.item.truncate", "item_id": "a", "audio_end_ms": -1}, "audio_end_ms"),
        ({"type": "conversation.item.delete", "item_id": "a"}, "item_id"),
        ({"type": "response.cancel", "response_id": []}, "response_id"),
        ({"type": "output_audio_buffer.clear"}, "type"),
    ],
)
def test_invalid_event_is_rejected_by_name(client, chat, event, param):
    with open_session(client) as session:
        expected = session.update()
        session.socket.send(event)
        assert session.receive_until("error").error.param == param
        assert session.update() == expected
    assert not chat.requests


def test_session_accepts_its_own_description_and_null_restores_the_config(client, chat):
    with open_session(client, instructions="Other.", tools=[WEATHER_TOOL]) as session:
        description = session.update().to_dict()
        assert description["audio"]["input"]["turn_detection"]["type"] == "semantic_vad"
        assert session.update(**description).to_dict() == description
        assert session.update(instructions=None).instructions == INSTRUCTIONS


def test_stock_model_name_is_still_a_speech_session(client, chat):
    with open_session(client, "gpt-realtime") as session:
        session.send("response.create")
        assert "connect with model=agent" in session.receive_until("error").error.message
    assert client.models.retrieve("agent").task == "agent"


def test_documented_examples_run(agent_worker, chat, tmp_path):
    python_example, curl_example = (
        extract_snippet(agent_worker, "agents.md", name) for name in ("OpenAI SDK", "Browsers")
    )
    assert run_command(tmp_path, sys.executable, "-c", python_example) == DEFAULT_TEXT
    assert (
        json.loads(run_command(tmp_path, "bash", "-c", curl_example))["session"]["instructions"]
        == INSTRUCTIONS
    )
