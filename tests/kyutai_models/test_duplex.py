"""The Lm engine against `moshi`, on a tiny random model."""

import numpy as np
import torch
from moshi.models import LMGen
from safetensors.torch import load_file, save_file

from gateway.config.modules.kyutai_model import ModelSection
from gateway.engines.kyutai.duplex import KyutaiDuplex
from gateway.engines.kyutai.model_config import build_model_config
from gateway.streams import FRAME_SAMPLES, Audio, EndOfInput, SamplingParams, Text
from testing import tiny_kyutai
from testing.in_process import RecordingStream, build_engine, run_stream, run_streams
from testing.tiny_kyutai import ACOUSTIC_DELAY_STEPS, generate_test_audio
from tests.nn.test_lm import build_reference_model


def test_greedy_tokens_match_moshi_beyond_context_length_in_shared_batch(tmp_path):
    model = tiny_kyutai.parse_module_config(tiny_kyutai.build_lm_config(tmp_path))["model"]
    del model["conditioners"]
    model["depformer"]["transformer"]["num_layers"] = 2
    reference_model = build_reference_model(build_model_config(ModelSection.model_validate(model)))
    reference_model.delays = [0, *[0, *[ACOUSTIC_DELAY_STEPS] * 7] * 2]
    save_file(reference_model.state_dict(), file := tmp_path / "reference.safetensors")
    toml = tiny_kyutai.build_lm_config(tmp_path, model=model, lm_model_file=str(file), log_requests=True)
    engine = build_engine(KyutaiDuplex, toml, tmp_path / "logs")

    other_stream = run_streams(
        engine, RecordingStream(engine, Audio(generate_test_audio(1, 1)), slot=0), max_steps=3
    )
    greedy_stream = RecordingStream(
        engine, Audio(generate_test_audio(2.4)), slot=2, sampling=SamplingParams(temperature=0)
    )
    engine.close_stream(run_streams(engine, greedy_stream, other_stream).state)
    tokens = load_file(next((tmp_path / "logs").glob("*.safetensors")))
    output_codes, input_codes = tokens["audio"].split(8, 1)

    generator = LMGen(reference_model, use_sampling=False)
    with generator.streaming(1):  # LMGen discards its first input frame
        steps = [generator.step(codes) for codes in [input_codes[..., :1], *input_codes.split(1, 2)]]
    expected = torch.cat(steps[ACOUSTIC_DELAY_STEPS:], 2)
    step_count = expected.shape[2]
    assert step_count + ACOUSTIC_DELAY_STEPS > model["transformer"]["context"]
    assert torch.equal(expected[0, 0], tokens["text"][:step_count])
    assert torch.equal(expected[:, 1:], output_codes[..., :step_count])


def test_stream_ends_only_at_end_of_input_or_max_frames(tmp_path):
    engine = build_engine(KyutaiDuplex, tiny_kyutai.build_lm_config(tmp_path))
    clip = Audio(generate_test_audio(0.8))
    sampling = SamplingParams(temperature=10)  # at the default, most text tokens are padding
    complete = run_stream(engine, clip, EndOfInput(), sampling=sampling)
    truncated = run_stream(engine, clip, max_frames=3, sampling=sampling)
    assert complete.is_ended and len(complete.get_events(Audio)) >= 10 and complete.get_events(Text)
    assert truncated.is_ended
    assert np.array_equal(
        [audio.pcm for audio in truncated.get_events(Audio)],
        [audio.pcm for audio in complete.get_events(Audio)[:3]],
    )

    long_running = RecordingStream(engine, Audio(clip.pcm[: 3 * FRAME_SAMPLES]))
    engine._model._cache.positions[0] = 6 * 45_000  # six hours; moshi-server stops at 4,096 steps
    assert (
        np.isfinite(run_streams(engine, long_running).get_events(Audio)[0].pcm).all()
        and not long_running.is_ended
    )
