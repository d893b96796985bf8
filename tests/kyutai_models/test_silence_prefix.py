"""The routes under /v1 prepend `silence_prefix_s`; on moshi-server's routes the client does."""

import json

import numpy as np
import pytest

from testing import kyutai, tiny_kyutai
from testing.worker import CONFIG_HEADER, Worker
from tests.client.test_commands import CommandRunner


def test_openai_routes_and_cli_prepend_silence(tmp_path):
    pcm = tiny_kyutai.generate_test_audio(1.6)
    data, padded_data = (
        kyutai.encode_audio(np.pad(pcm, (count * kyutai.FRAME_SAMPLES, 0))) for count in (0, 4)
    )
    with Worker(
        tmp_path, CONFIG_HEADER + tiny_kyutai.build_asr_config(tmp_path, silence_prefix_s=0.32)
    ) as worker:
        form = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
        result = worker.http.post("/v1/audio/transcriptions", data=form, files={"file": data}).json()
        unpadded, padded = (worker.http.post("/api/asr", content=body).json() for body in (data, padded_data))
        stdout, _ = CommandRunner(worker, tmp_path).run("transcribe", "-f", "json", input=data)
    piped_words = [word for line in stdout.splitlines() for word in json.loads(line)["words"]]
    # The client appends silence, in which random weights emit more words.
    for actual, expected in zip(piped_words, result["words"][:-1], strict=False):
        assert (actual["word"], actual["start"]) == (expected["word"], pytest.approx(expected["start"]))
    assert len(piped_words) >= len(result["words"]) > 2
    assert result["text"] == kyutai.extract_text(padded) != kyutai.extract_text(unpadded)
    assert result["words"][-1]["start"] == pytest.approx(
        kyutai.filter_by_type(padded, "Word")[-1]["start_time"] - 0.32
    )
