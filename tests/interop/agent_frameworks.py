"""Conversations through the realtime services of three frameworks. Run by `make interop`."""

import os
from pathlib import Path

import numpy as np
import pytest
import soxr

from gateway.engines.smart_turn import SmartTurn
from testing.fake_chat import ScriptedReply
from tests.agent.conftest import agent_worker, chat, chat_server  # noqa: F401
from tests.agent.session import list_messages
from tests.conftest import synthesize_speech
from tests.openai_api.realtime import encode_s16
from tests.openai_api.snippets import extract_snippet, run_command

TURNS = (
    "Tell me a long story about the office.",
    "Stop, what is the weather in Paris?",
    "Thank you very much.",
)
LONG_REPLY = " ".join(["Once upon a time there was an office with a very old door."] * 8)


def select_reply(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return ScriptedReply("It is sunny.")
    if "weather" in last["content"] and "tools" in body:
        return ScriptedReply("", [("get_weather", '{"city": "Paris"}')])
    return ScriptedReply(LONG_REPLY if "story" in last["content"] else "Good day.")


def run_framework(worker, directory, script, heading):
    paths = [directory / f"turn{index}.pcm" for index in range(len(TURNS))]
    for path, text in zip(paths, TURNS, strict=True):
        path.write_bytes(encode_s16(synthesize_speech(text)))
    python, example = (
        Path(os.environ["INTEROP_PYTHON"]).absolute(),
        extract_snippet(worker, "agents.md", heading),
    )
    run_command(directory, python, Path(__file__).with_name(f"agent_with_{script}.py"), example, *paths)


FRAMEWORKS = [("openai_agents", "OpenAI Agents SDK"), ("pipecat", "Pipecat"), ("livekit", "LiveKit Agents")]


@pytest.mark.parametrize(("script", "heading"), FRAMEWORKS)
def test_framework_converses_with_an_interruption_and_a_tool(agent_worker, chat, tmp_path, script, heading):  # noqa: F811
    chat.respond = select_reply
    run_framework(agent_worker, tmp_path, script, heading)
    roles, texts = zip(*list_messages(chat.requests[-1])[-7:], strict=True)
    assert roles == ("user", "assistant", "user", "assistant", "tool", "assistant", "user"), texts
    assert "story" in texts[0] and "weather" in texts[2] and "hank you" in texts[6]
    assert LONG_REPLY.startswith(texts[1]) and 6 <= len(texts[1].split()) <= 30
    assert "It is sunny in Paris." in texts[4] and texts[5] == "It is sunny."


PIPECAT_PREDICTION = """
import numpy
from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
for pcm in numpy.load("clips.npz").values():
    print(LocalSmartTurnAnalyzerV3()._predict_endpoint(pcm)["probability"])
"""


def test_smart_turn_predicts_what_its_makers_code_does(tmp_path):
    python = Path(os.environ["INTEROP_PYTHON"]).absolute()
    model = SmartTurn(next(python.parents[1].glob("lib/*/site-packages/pipecat/**/smart-turn-v3*.onnx")))
    pcm = soxr.resample(
        synthesize_speech("I would like to book a table for, um, tomorrow evening."), 24_000, 16_000
    )
    clips = [np.pad(pcm[: len(pcm) * tenths // 10], (0, 3200)) for tenths in (2, 4, 6, 7, 10)]
    np.savez(tmp_path / "clips.npz", *clips)
    expected = list(map(float, run_command(tmp_path, python, "-c", PIPECAT_PREDICTION).split()))
    assert np.ptp(expected) > 0.5
    assert [model.predict_completion(clip, 16_000) for clip in clips] == pytest.approx(expected, abs=0.05)
