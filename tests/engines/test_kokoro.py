"""Kokoro on its published weights: the rebuilt graphs, voices, languages and Kokoro-FastAPI's requests."""

from pathlib import Path

import numpy as np
import onnxruntime
import openai
import pytest
from huggingface_hub import hf_hub_download

from gateway.engines.kokoro.model import KokoroModel
from gateway.errors import BadInput
from gateway.streams import parse_voice_mix
from testing.worker import API_KEY
from tests.engines.conftest import KOKORO_VOICES

TOKEN_IDS = [50, 83, 54, 156, 31, 16, 81, 156, 86, 123, 3, 16, 55, 25, 16, 48, 123, 156, 86, 56, 46, 4]


def compute_snr(expected, actual):
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - actual).sum())


def post_speech(worker, text="Hi.", **fields):
    return worker.http.post("/v1/audio/speech", json={"input": text, "response_format": "pcm", **fields})


def test_rebuilt_graphs_equal_the_published_model_and_windows_follow_it(kokoro_worker):
    path = Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    style, speed = np.fromfile(KOKORO_VOICES / "af_heart.bin", "<f4")[None], 0.55
    inputs = {"input_ids": [[0, *TOKEN_IDS, 0]], "style": style, "speed": np.array([speed], np.float32)}
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0][0]
    model = KokoroModel(path, ["CPUExecutionProvider"], 1)
    (whole,) = model.synthesize(TOKEN_IDS, style, speed, is_urgent=False)[1]
    assert compute_snr(expected, whole) > 50
    first, *others = model.synthesize(TOKEN_IDS, style, speed, is_urgent=True)[1]
    assert len(first) < 0.6 * len(expected)
    assert np.corrcoef(expected, np.concatenate([first, *others]))[0, 1] > 0.9


@pytest.mark.parametrize(
    ("mix", "expected"),
    [
        ("a+b", [("a", 0.5), ("b", 0.5)]),
        ("a(3) + b(.5)-c(0.5)", [("a", 0.75), ("b", 0.125), ("c", -0.125)]),
        *((text, None) for text in ("a", "", "a+", "+a", "a++b", "a(x)+b", "a(1e9)+b")),
    ],
)
def test_voice_mix_is_parsed(mix, expected):
    assert parse_voice_mix(mix) == expected


def test_a_zero_weight_is_rejected():
    with pytest.raises(BadInput, match="weight above 0"):
        parse_voice_mix("a(0)+b(0)")


def test_the_sdk_mixes_voices_as_on_kokoro_fastapi(kokoro_worker):
    client = openai.OpenAI(base_url=f"{kokoro_worker.url}/v1", api_key=API_KEY)

    def synthesize(voice, **fields):
        response = client.audio.speech.create(
            model="kokoro", voice=voice, input="Hi.", response_format="pcm", extra_body=fields
        )
        return np.frombuffer(response.content, "<i2")

    heart = synthesize("af_heart")
    assert not np.array_equal(synthesize("af_heart(2)+am_michael(1)"), heart)
    np.testing.assert_allclose(
        synthesize("af_heart+af_heart", volume_multiplier=0.5, lang_code="a"), heart / 2, atol=1
    )
    with pytest.raises(openai.BadRequestError, match="close matches: am_michael"):
        synthesize("af_heart+am_michel")


def test_the_language_selects_a_voice(kokoro_worker, worker):
    response = post_speech(kokoro_worker, "Nous avons acheté 2 pommes au marché.", response_format="wav")
    assert response.headers["x-maya3-voice"] == "ff_siwis"
    transcript = worker.http.post("/v1/audio/transcriptions", files={"file": response.content}).text
    assert "avons acheté" in transcript
    assert post_speech(kokoro_worker, language="fr-CA").headers["x-maya3-voice"] == "ff_siwis"
    assert "'ja' is not supported" in post_speech(kokoro_worker, language="ja").text
