"""What an engine receives from `SpeechStream`."""

import asyncio
from unittest import mock

import pytest

from gateway.services.synthesis.stream import SpeechStream
from gateway.streams import Capabilities, EndOfInput, Flush, MainSpeakerText, Text
from gateway.text.frontend import FrontEndOptions, TextFrontEnd
from testing.fake_clock import FakeClock


class RecordingStream:
    def __init__(self):
        self.messages = []

    async def send(self, message):
        self.messages.append(message)


def send_messages(messages, front_end, has_deltas=False):
    async def run_stream():
        stream = SpeechStream(output, front_end, Capabilities(), has_deltas=has_deltas, stretch_factor=1)
        for message in (*messages, EndOfInput()):
            await stream.send(message)

    output = RecordingStream()
    asyncio.run(run_stream())
    return output.messages[:-1]


def test_text_is_unchanged_without_the_front_end():
    messages = [MainSpeakerText("**$5**\n"), Text(" a  b")]
    assert send_messages(messages, None) == messages


def test_deltas_are_joined_into_whole_words():
    messages = send_messages(map(Text, ["He", "llo wo", "rld"]), None, has_deltas=True)
    assert [message.text.split() for message in messages if message.text] == [["Hello"], ["world"]]


def test_a_normalized_dialogue_keeps_its_turns_and_breaks():
    turns = [MainSpeakerText("I have 2. And you"), Text("<break time='1s'/> 3"), MainSpeakerText("Good")]
    assert send_messages(turns, TextFrontEnd(FrontEndOptions(language="en"))) == [
        MainSpeakerText("I have two."),
        Text("And you"),
        Text('<break time="1.00s"/>'),
        Text("three"),
        MainSpeakerText("Good"),
    ]


@pytest.mark.parametrize("delta_count", [1, 3])
def test_an_incomplete_phrase_is_flushed_one_second_after_the_last_text(delta_count):
    async def call_inline(function, *args, **keywords):
        return function(*args, **keywords)

    async def run_stream():
        front_end, capabilities = (
            TextFrontEnd(FrontEndOptions(language="en")),
            Capabilities(phrase_input=True),
        )
        stream = SpeechStream(output, front_end, capabilities, has_deltas=False, stretch_factor=1)
        for _ in range(delta_count):
            await stream.send(Text("very"))
            await asyncio.sleep(0.99)
        assert output.messages == []
        await asyncio.sleep(0.02)

    output = RecordingStream()
    with mock.patch("asyncio.to_thread", call_inline):  # virtual time does not wait for threads
        FakeClock().run(run_stream())
    phrase, flush = output.messages
    assert (phrase.spoken_words, flush) == (["very"] * delta_count, Flush())
