"""`Peek`, and the pause signal of a recognizer with a `turn_model`."""

from types import SimpleNamespace

import pytest

from gateway.audio.vad import WINDOW_SECONDS
from gateway.executor import stt_stream_adapter
from gateway.streams import SAMPLE_RATE, Peek, PeekResult, SpeechEnded, Transcript, Word
from tests.executor.conftest import run_in_virtual_time
from tests.executor.fakes import WINDOW_SAMPLES, create_windows
from tests.executor.test_partials import Harness

FIRST_SENTENCE = [Word("Good", 1.0, 1.3), Word("day.", 1.3, 1.6)]
SECOND_SENTENCE = [word.shift(1.4) for word in FIRST_SENTENCE]  # after a pause of 0.8 s


def create_harness(clock, words, probability):
    model = SimpleNamespace(window_seconds=8, clips=[])
    model.predict_completion = lambda pcm, sample_rate: model.clips.append(pcm) or probability
    harness = Harness(clock, turn_model=model, worker_count=2, supports_partials=False)
    harness.engine.words = words
    return harness


@pytest.mark.parametrize("seconds", [1.8, 3])
@run_in_virtual_time
async def test_peek_and_final_transcript_share_one_decode(clock, seconds):
    harness = create_harness(clock, FIRST_SENTENCE, 0.9)
    await harness.send_audio(1, FIRST_SENTENCE, seconds)
    harness.scheduler.on_message(1, Peek(predicts_completion=True))
    await harness.finish_stream(1)
    first, second = harness.connection.get_messages(1, PeekResult | Transcript)
    # After the longer pause, the utterance has ended, and its final transcript comes first.
    assert (first, second)[seconds > 2] == PeekResult("" if seconds > 2 else "Good day.", 0.9)
    assert len(harness.engine.utterances) == 1


@pytest.mark.parametrize(("probability", "expected_times"), [(1.0, [1.9, 3.3]), (0.0, [4.0])])
@run_in_virtual_time
async def test_prediction_sets_the_time_of_the_pause_signal(clock, monkeypatch, probability, expected_times):
    words = FIRST_SENTENCE + SECOND_SENTENCE
    probabilities = [window.speech_probabilities for window in create_windows(words, 6)]
    vad = SimpleNamespace(
        compute_speech_probabilities=lambda pcm: (
            probabilities[index // WINDOW_SAMPLES]
            if (index := round(float(pcm[-1]) * SAMPLE_RATE)) % WINDOW_SAMPLES == WINDOW_SAMPLES - 1
            else []
        )
    )
    monkeypatch.setattr(stt_stream_adapter, "SileroVad", lambda sample_rate: vad)
    harness = create_harness(clock, words, probability)
    await harness.send_audio(1, words, 6, external_vad_threshold=None)
    for time, expected in zip(harness.connection.get_times(1, SpeechEnded), expected_times, strict=True):
        assert expected <= time <= expected + 0.08 + 3 * WINDOW_SECONDS
    assert [word.text.strip() for item in harness.get_transcripts(1) for word in item.words] == [
        "Good",
        "day.",
    ] * 2
    # The model reads only the current turn.
    assert (harness.engine.turn_model.clips[-1][0] > 1.6) == (len(expected_times) == 2)
