"""The Tts engine on the stream contract. The model is tiny and random, so its audio is noise."""

import json

import numpy as np
import pytest
import soxr
from safetensors.numpy import load_file

from gateway.engines.kyutai.tts import KyutaiTts
from gateway.errors import BadInput, NotFoundError
from gateway.streams import (
    FRAME_SAMPLES,
    Audio,
    EndOfInput,
    SamplingParams,
    SpeakerEmbedding,
    Text,
    VoiceClip,
    WordTimestamp,
)
from testing import kyutai, tiny_kyutai
from testing.in_process import RecordingStream, build_engine, run_stream, run_streams
from testing.tiny_kyutai import MODEL_DIM, generate_test_audio

INPUTS = (Text("the lazy dog"), EndOfInput())


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tts")


@pytest.fixture(scope="module")
def engine(directory):
    return build_engine(
        KyutaiTts, tiny_kyutai.build_tts_config(directory, log_requests=True), directory / "logs"
    )


def concatenate_audio(stream):
    return np.concatenate([audio.pcm for audio in stream.get_events(Audio)])


def has_same_audio(first, second):
    first_pcm, second_pcm = concatenate_audio(first), concatenate_audio(second)
    return first_pcm.shape == second_pcm.shape and np.allclose(first_pcm, second_pcm, atol=1e-4)


def test_capabilities_list_voices(engine):
    assert list(engine.capabilities.voices) == ["ready", "one.wav", "two.wav"]
    assert engine.capabilities.default_voice == "ready"


def test_audio_is_independent_of_batch(engine):
    stream_options = [
        {"voice": "ready", "sampling": SamplingParams(seed=1, cfg_alpha=2)},
        {"voice": "one.wav", "sampling": SamplingParams(seed=2, top_k=5)},
        {"voice": "ready", "sampling": SamplingParams(temperature=0, cfg_alpha=3)},
    ]
    unbatched = [run_stream(engine, *INPUTS, **options) for options in stream_options]
    streams = [
        RecordingStream(engine, *INPUTS, slot=5 - 2 * index, **options)
        for index, options in enumerate(stream_options)
    ]
    run_streams(engine, streams[0], max_steps=5)  # generates audio while the others are text-only
    run_streams(engine, *streams)
    assert all(map(has_same_audio, unbatched, streams, strict=True))
    assert not has_same_audio(
        unbatched[0], run_stream(engine, *INPUTS, voice="ready", sampling=SamplingParams(seed=3, cfg_alpha=2))
    )


def test_max_frames_ends_the_stream(engine):
    stream = run_stream(engine, *INPUTS, voice="ready", max_frames=3)
    assert stream.is_ended and len(concatenate_audio(stream)) == 3 * FRAME_SAMPLES


def test_word_timestamps_preserve_unknown_characters_and_breaks(engine):
    stream = run_stream(
        engine, Text(" \n"), Text('é\tfox <break time="0.8s"/>a'), EndOfInput(), voice="ready"
    )
    assert [word.text for word in stream.get_events(WordTimestamp)] == [
        "é",
        "fox",
        '<break time="0.80s">',
        "a",
    ]
    pause = stream.get_events(WordTimestamp)[2]
    assert pause.end - pause.start >= 0.8
    empty = run_stream(engine, Text(" "), EndOfInput(), voice="ready")
    assert empty.is_ended and not empty.get_events(Audio, WordTimestamp)


def test_cloned_voice_matches_its_file_and_open_stream_keeps_it_after_removal(engine, directory):
    pcm = kyutai.decode_audio((directory / "voices/one.wav").read_bytes())
    engine.add_voice(VoiceClip("mine", pcm, 24_000))
    stream = RecordingStream(engine, *INPUTS, voice="mine", slot=1)
    engine.add_voice(VoiceClip("mine", soxr.resample(pcm[:9000], 24_000, 16_000), 16_000))
    replaced = run_stream(engine, *INPUTS, voice="mine")
    engine.remove_voice("mine")
    assert has_same_audio(run_streams(engine, stream), run_stream(engine, *INPUTS, voice="one.wav"))
    assert not has_same_audio(stream, replaced)
    with pytest.raises(NotFoundError):
        run_stream(engine, *INPUTS, voice="mine")
    with pytest.raises(BadInput, match="silent"):
        engine.add_voice(VoiceClip("mute", kyutai.make_silence(1), 24_000))


def test_voice_files_may_be_short_or_symlinks_but_names_stay_inside_voice_dir(engine, directory):
    (directory / "outside.wav").write_bytes(kyutai.encode_audio(generate_test_audio(0.3)))
    (directory / "voices/a+1").symlink_to(directory / "outside.wav")
    assert engine.embed_voice_files(["a+1"]).shape == (75, MODEL_DIM)
    for name in ("../outside.wav", str(directory / "outside.wav"), "one.wav+-1", "one.wav\0", "", "x" * 5000):
        with pytest.raises(NotFoundError):
            engine.embed_voice_files([name])
    assert np.array_equal(engine.embed_voice_files(["one.wav 1"]), engine.embed_voice_files(["one.wav+1.0"]))
    with pytest.raises(BadInput, match=r"past its end, at 3\.0 s"):
        engine.embed_voice_files(["one.wav+3"])


def test_invalid_embedding_does_not_affect_batch_or_slot(engine):
    expected = run_stream(engine, *INPUTS, voice="ready")
    for shape in [(4, MODEL_DIM + 1), (2, 4, MODEL_DIM), (MODEL_DIM,), (10_000, MODEL_DIM)]:
        with pytest.raises(BadInput, match="must have shape"):
            run_stream(engine, SpeakerEmbedding(np.ones(shape, np.float32)), *INPUTS)
    huge_embedding = SpeakerEmbedding(np.full((1, 4, MODEL_DIM), 3e38, np.float32))
    extreme_stream = RecordingStream(
        engine, huge_embedding, *INPUTS, slot=1, sampling=SamplingParams(-1, 1e300, 10**30, cfg_alpha=1e300)
    )
    assert has_same_audio(
        run_streams(engine, RecordingStream(engine, *INPUTS, voice="ready"), extreme_stream), expected
    )
    assert has_same_audio(run_stream(engine, *INPUTS, voice="ready", slot=1), expected)


def test_token_dump_contains_request_metadata(engine, directory):
    engine.close_stream(run_stream(engine, *INPUTS, voice="ready", sampling=SamplingParams(seed=7)).state)
    (file,) = (directory / "logs").glob("test-tts-*.json")
    metadata, tokens = json.loads(file.read_text()), load_file(file.with_suffix(".safetensors"))
    assert (metadata["seed"], metadata["voice"], metadata["texts"]) == (7, "ready", ["the", "lazy", "dog"])
    assert tokens["audio"].shape == (1, 8, len(tokens["text"]))
