"""The parser of the chat server's events, and the chat messages that a history gives."""

import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import BadInput
from gateway.services.conversation.chat_stream import ChatCompletion, LlmError, ToolCall
from gateway.services.conversation.history import History, Item, build_messages, select_context
from testing.fake_chat import find_request_error

QUICK = settings(derandomize=True, max_examples=150, deadline=None)


def encode_deltas(*deltas, newline="\n"):
    lines = [f"data: {json.dumps({'choices': [{'delta': delta}]}, ensure_ascii=False)}" for delta in deltas]
    return (2 * newline).join([": keep-alive", *lines, "data:[DONE]", ""]).encode()


@QUICK
@given(st.lists(st.integers(0, 900)), st.integers(1, 9), st.sampled_from(["\n", "\r\n"]))
def test_text_does_not_depend_on_the_chunking(offsets, token_length, newline):
    raw_text = "\n<think>Is 1 < 2?\u2028</think>\n\nOui, très <b>bien</b>\u2028<think>."
    tokens = [raw_text[start : start + token_length] for start in range(0, len(raw_text), token_length)]
    data, completion = (
        encode_deltas(*({"content": token} for token in tokens), newline=newline),
        ChatCompletion(),
    )
    bounds = [0, *sorted(offsets), None]
    text = "".join(completion.add_bytes(data[start:end]) for start, end in pairwise(bounds))
    assert (text, completion.finish_reason) == ("Oui, très <b>bien</b>\u2028<think>.", "stop")


def test_tool_calls_that_share_an_index_are_separated_by_id():
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{"}} for name in "ab"]
    (completion := ChatCompletion()).add_bytes(
        encode_deltas({"tool_calls": calls}, {"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]})
    )
    assert completion.tool_calls == [ToolCall("a", "a", "{"), ToolCall("b", "b", "{}")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'data: {"error": {"message": "out of\\nmemory"}}\n', "failed: out of memory"),
        (b"data: <html>\n", "not a chat completion chunk"),
        (b"data: " + b"a" * 2**20, "over 1048576 bytes"),
        (encode_deltas({"content": "a" * 2**19}), "too long"),
    ],
    ids=range(4),
)
def test_invalid_stream_names_its_cause(data, message):
    with pytest.raises(LlmError, match=message):
        ChatCompletion().add_bytes(data)


KEYS = st.sampled_from(
    ["choices", "delta", "content", "tool_calls", "function", "index", "usage", "error", "message"]
)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(KEYS, values, max_size=3),
)


@QUICK
@given(
    st.lists(st.binary(max_size=20) | JSON_VALUES.map(lambda value: json.dumps(value).encode()), max_size=4)
)
def test_any_event_gives_text_or_a_clear_error(payloads):
    with suppress(LlmError):
        assert isinstance(
            ChatCompletion().add_bytes(b"".join(b"data: %s\n\n" % item for item in payloads)), str
        )


ITEMS = st.builds(
    Item,
    st.sampled_from(["system", "user", "assistant", "function_call", "function_call_output"]),
    st.text("ab{} ", max_size=30),
    call_id=st.sampled_from("123"),
)


@QUICK
@given(st.lists(ITEMS, max_size=12), st.integers(1, 200))
def test_any_history_gives_a_valid_request_with_its_last_question(items, max_characters):
    history = History()
    for item in items:
        with suppress(BadInput):
            history.add_item(item)
    context = select_context(items := history.items, max_characters)
    messages = build_messages("Be brief.", context)
    assert find_request_error(messages) is None
    for previous, message in pairwise(messages):
        assert previous["role"] != message["role"] or message["role"] == "tool"
        for call in message.get("tool_calls", []):
            json.loads(call["function"]["arguments"])
    questions = [item for item in items if item.kind == "user" and item.text]
    assert all(
        item in context for item in [*questions[-1:], *(item for item in items if item.kind == "system")]
    )
    is_within_limit = sum(len(item.text) for item in context if item.kind != "system") <= max_characters
    assert is_within_limit or sum(item in context for item in questions) <= 1


def test_history_forgets_its_oldest_items_but_not_the_system_items():
    history = History()
    history.add_item(system_item := Item("system", "Be brief."))
    for index in range(12):
        history.add_item(Item("user", str(index).ljust(100_000)))
    assert [item.text.strip() for item in history.items] == [system_item.text, *map(str, range(2, 12))]
