"""The Deepgram services of Pipecat and LiveKit against a real worker. Run by `make interop`.

Each script runs in INTEROP_PYTHON. It executes the example from the docs, transcribes 24 kHz samples, and
prints the transcripts as JSON.
"""

import json
import os
from pathlib import Path

import pytest

from gateway.audio.pcm import encode_s16
from testing.kyutai import count_word_errors
from tests.conftest import SENTENCE
from tests.openai_api.snippets import extract_snippet, run_command


@pytest.mark.parametrize(
    ("script", "heading"), [("deepgram_pipecat.py", "Pipecat"), ("deepgram_livekit.py", "LiveKit Agents")]
)
def test_framework_transcribes(worker, speech, tmp_path, script, heading):
    (tmp_path / "speech.pcm").write_bytes(encode_s16(speech))
    python, example = (
        Path(os.environ["INTEROP_PYTHON"]).absolute(),
        extract_snippet(worker, "deepgram.md", heading),
    )
    assert worker.url in example
    output = run_command(tmp_path, python, Path(__file__).with_name(script), example, "speech.pcm")
    transcripts = json.loads(output.splitlines()[-1])
    print(transcripts)
    assert len(transcripts) >= 2
    for name, text in transcripts.items():
        assert count_word_errors(SENTENCE, text) <= 1, (name, text)
