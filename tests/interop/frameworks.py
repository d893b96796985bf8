"""Pipecat and LiveKit against a real worker. Run by `make interop`, which sets INTEROP_PYTHON.

Each script runs in that interpreter. It executes the example from the docs, synthesizes a sentence with each
TTS service, and prints the transcript of each STT service as JSON.
"""

import json
import os
from pathlib import Path

import pytest

from testing.kyutai import normalize_transcript
from tests.conftest import SENTENCE
from tests.openai_api.snippets import extract_snippet, run_command


@pytest.mark.parametrize(
    ("script", "heading"), [("with_pipecat.py", "Pipecat"), ("with_livekit.py", "LiveKit Agents")]
)
def test_framework_synthesizes_and_transcribes(worker, tmp_path, script, heading):
    python, example = (
        Path(os.environ["INTEROP_PYTHON"]).absolute(),
        extract_snippet(worker, "openai.md", heading),
    )
    output = run_command(
        tmp_path, python, Path(__file__).with_name(script), example, f"{worker.url}/v1", SENTENCE
    )
    transcripts = json.loads(output.splitlines()[-1])
    print(transcripts)
    assert len(transcripts) >= 2
    expected_words = set(normalize_transcript(SENTENCE).split())
    for services, text in transcripts.items():
        assert len(set(normalize_transcript(text).split()) & expected_words) >= 8, (services, text)
