"""The Asr engine on the stream contract. The model is tiny and random, so its words are meaningless."""

import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from gateway.engines.kyutai.gpu_memory import GIB, check_gpu_memory
from gateway.engines.kyutai.stt import KyutaiStt
from gateway.errors import BadInput, SetupError
from gateway.streams import (
    FRAME_SAMPLES,
    Audio,
    EndOfInput,
    FrameProcessed,
    Marker,
    Reset,
    SamplingParams,
    Transcript,
)
from testing import tiny_kyutai
from testing.in_process import RecordingStream, build_engine, extract_words, run_stream, run_streams
from testing.tiny_kyutai import ASR_DELAY_STEPS, VOCAB_SIZE, generate_test_audio

CLIP = Audio(generate_test_audio(1.24, 3))  # 15.5 frames


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return build_engine(KyutaiStt, tiny_kyutai.build_asr_config(tmp_path_factory.mktemp("asr")))


@pytest.fixture(scope="module")
def baseline(engine):
    return run_stream(engine, CLIP, EndOfInput())


def test_end_of_input_ends_every_word_within_audio_duration(baseline):
    assert baseline.is_ended
    assert len(baseline.words) >= 2
    assert baseline.get_events(Transcript)[-1].is_final and baseline.words[-1].has_end
    assert max(word.end for word in baseline.words) <= 1.24
    assert [step.index for step in baseline.get_events(FrameProcessed)] == list(range(1, 16))


def test_upload_in_uneven_chunks_gives_same_words_and_no_frame_events(engine, baseline):
    upload = run_stream(engine, *map(Audio, np.split(CLIP.pcm, [1, 1, 700, 9000])), EndOfInput(), live=False)
    assert upload.get_events(Transcript, FrameProcessed) == baseline.get_events(Transcript)


def test_end_of_input_sends_pending_words_and_markers(engine, baseline):
    stream = run_stream(engine, CLIP, Marker(1), Marker(2), EndOfInput())
    assert stream.words == baseline.words
    assert stream.get_events(Marker) == [Marker(1), Marker(2)] and stream.is_ended


def test_silence_prefix_is_prepended_on_request_and_excluded_from_times(tmp_path, baseline):
    engine = build_engine(
        KyutaiStt, tiny_kyutai.build_asr_config(tmp_path, silence_prefix_s=0.3, languages=["Japanese"])
    )
    assert engine.capabilities.languages == ("ja",)
    assert run_stream(engine, CLIP, EndOfInput()).words == baseline.words
    padded = run_stream(engine, Audio(np.zeros(4 * FRAME_SAMPLES, np.float32)), CLIP, EndOfInput())
    prefixed = run_stream(engine, CLIP, EndOfInput(), silence_prefix=True)
    assert [word.text for word in prefixed.words] == [word.text for word in padded.words]
    assert [word.text for word in prefixed.words] != [word.text for word in baseline.words]
    expected_starts = [max(word.start - 0.32, 0) for word in padded.words]
    assert [word.start for word in prefixed.words] == pytest.approx(expected_starts)
    assert len(prefixed.get_events(FrameProcessed)) == len(baseline.get_events(FrameProcessed))


def test_reset_clears_stream_state(engine, baseline):
    stream = run_stream(engine, Audio(generate_test_audio(0.7, 9)), Marker(1), Reset(), CLIP, EndOfInput())
    events_after_reset = stream.events[stream.events.index(Marker(1)) + 1 :]
    assert extract_words(events_after_reset) == baseline.words
    assert [
        event for event in events_after_reset if isinstance(event, FrameProcessed)
    ] == baseline.get_events(FrameProcessed)


def test_marker_delay_counts_only_steps_of_its_stream(engine):
    waiting = RecordingStream(
        engine,
        Audio(CLIP.pcm[:FRAME_SAMPLES]),
        Marker(5),
        Audio(CLIP.pcm[: (ASR_DELAY_STEPS - 1) * FRAME_SAMPLES]),
    )
    run_streams(engine, waiting, RecordingStream(engine, CLIP, slot=1))
    assert not waiting.get_events(Marker)
    waiting.inbox.append(Audio(CLIP.pcm[:FRAME_SAMPLES]))
    assert run_streams(engine, waiting).events[-1] == Marker(5)


def test_pending_markers_are_bounded(engine):
    with pytest.raises(BadInput, match="markers wait for audio"):
        run_stream(engine, *map(Marker, range(5000)))


def test_seeded_output_is_independent_of_batch(engine, baseline):
    def open_sampled_stream(seed, slot):
        return RecordingStream(
            engine, CLIP, EndOfInput(), slot=slot, sampling=SamplingParams(seed=seed, temperature=3)
        )

    first = run_streams(engine, open_sampled_stream(1, 0))
    same_seed, other_seed, greedy = (
        open_sampled_stream(1, 3),
        open_sampled_stream(2, 1),
        RecordingStream(engine, CLIP, EndOfInput()),
    )
    run_streams(engine, same_seed, other_seed, greedy)
    assert first.words == same_seed.words != other_seed.words
    assert greedy.words == baseline.words


def test_extra_tensors_are_ignored_and_missing_tensors_are_reported(tmp_path):
    toml = tiny_kyutai.build_asr_config(tmp_path, int8=True)
    engine = build_engine(KyutaiStt, toml.replace('"audio_codebooks" = 8', '"audio_codebooks" = 5'))
    assert len(run_stream(engine, Audio(CLIP.pcm[: 2 * FRAME_SAMPLES])).get_events(FrameProcessed)) == 2
    weights = load_file(tmp_path / "asr.safetensors")
    del weights["extra_heads.2.weight"]
    save_file(weights, tmp_path / "asr.safetensors")
    with pytest.raises(SetupError, match=r"lm_model_file: .* missing extra_heads\.2\.weight$"):
        build_engine(KyutaiStt, toml)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tokenizer.model", "asr.safetensors", "text_tokenizer_file: .* is not a SentencePiece model"),
        (f'"text_out_vocab_size" = {VOCAB_SIZE}', '"text_out_vocab_size" = 49', "has 48 pieces"),
        ("temperature", "log_requests = true\ntemperature", "log_requests: needs `log_dir`"),
    ],
)
def test_setup_error_names_config_key(tmp_path, old, new, message):
    with pytest.raises(SetupError, match=message):
        build_engine(KyutaiStt, tiny_kyutai.build_asr_config(tmp_path).replace(old, new))


def test_token_dumps_are_written_when_enabled(tmp_path):
    log_directory = tmp_path / "logs"
    engine = build_engine(
        KyutaiStt,
        tiny_kyutai.build_asr_config(tmp_path, log_requests=True, log_frequency_s=0.01),
        log_directory,
    )
    engine.close_stream(run_stream(engine, Audio(CLIP.pcm[: 3 * FRAME_SAMPLES]), slot=2).state)
    (metadata_file,) = log_directory.glob("test-asr-*.json")
    request = load_file(metadata_file.with_suffix(".safetensors"))
    assert (request["text"].shape, request["audio"].shape) == ((1, 3), (1, 8, 3))
    steps = []
    while sum(part.shape[-1] for part in steps) < 3:
        time.sleep(0.02)
        steps = [load_file(file)["audio"] for file in sorted(log_directory.glob("test-asr-*.?.safetensors"))]
    assert np.array_equal(np.concatenate(steps, -1)[2], request["audio"][0])
    assert metadata_file.stat().st_mode & 0o077 == 0


def test_gpu_memory_error_reports_max_batch_size():
    sizes = {"free_bytes": 24 * GIB, "weight_bytes": 15 * GIB, "bytes_per_stream": 3 * GIB // 2}
    sizes["measure_model_bytes"] = lambda batch_size: 15 * GIB + batch_size * GIB // 6
    check_gpu_memory(**sizes, batch_size=5)
    with pytest.raises(SetupError, match="batch_size = 5 fits"):
        check_gpu_memory(**sizes, batch_size=6)
    with pytest.raises(SetupError, match="batch_size = 5 fits"):
        check_gpu_memory(**sizes, batch_size=10**6)
    with pytest.raises(SetupError, match="not even one stream fits"):
        check_gpu_memory(**sizes | {"free_bytes": 16 * GIB}, batch_size=1)
