"""A live recognizer and a VAD that read amplitudes. Each digit of a pattern is 0.1 s; 0 is silence."""

from itertools import groupby

import numpy as np

from gateway.audio.vad import WINDOW_SECONDS
from gateway.ipc.messages import Credit, StreamEnd
from gateway.streams import (
    SAMPLE_RATE,
    Audio,
    EndOfInput,
    FrameProcessed,
    Marker,
    StreamOptions,
    Transcript,
    TranscriptSegment,
    Word,
    WordSequencer,
)
from tests.openai_api.fake_server import FakeRecognizer

_STEP_SAMPLES = SAMPLE_RATE // 50
_PAUSE_SECONDS = 0.6


def build_samples(*channels, sample_rate=SAMPLE_RATE):
    """Return 16-bit samples with the shape [time, channels]. A run of the digit N is the word wN."""
    levels = np.array([[int(digit) for digit in channel] for channel in channels])
    return (3277 * levels.T).repeat(sample_rate // 10, 0).astype("<i2")


class AmplitudeVad:
    def __init__(self, sample_rate):
        self._window_samples, self._remainder = round(sample_rate * WINDOW_SECONDS), np.zeros(0)

    def compute_speech_probabilities(self, pcm):
        pcm = np.concatenate([self._remainder, pcm])
        end = len(pcm) - len(pcm) % self._window_samples
        self._remainder = pcm[end:]
        return [float(window.mean() > 0.05) for window in pcm[:end].reshape(-1, self._window_samples)]


class LiveRecognizer(FakeRecognizer):
    """With `Capabilities.segments`, it ends an utterance at a pause or a marker. Otherwise at each word."""

    def _handle_input(self, stream_id, message):
        self.peak_stream_count = max(self.peak_stream_count, self.get_status().used_slots)
        if isinstance(message, StreamOptions):
            self.received_options.append(message)
            self._chunks[stream_id] = _StreamState(self.capabilities.segments)
            return
        state, events = self._chunks[stream_id], []
        match message:
            case Audio(pcm):
                events = [Credit(64 + pcm.nbytes), *state.add_audio(pcm), FrameProcessed(0, None, 0)]
            case Marker():
                events = [*state.end_utterance(), message]
            case EndOfInput():
                events = [*state.add_audio(np.zeros(5 * _STEP_SAMPLES)), *state.end_utterance(), StreamEnd()]
        for event in events:
            self._on_message(stream_id, event)


class _StreamState:
    def __init__(self, has_segments):
        self._has_segments, self._sequencer = has_segments, WordSequencer()
        self._pcm, self._word_count, self._utterance_id, self._words = np.zeros(0), 0, 0, []

    def add_audio(self, pcm):
        self._pcm = np.concatenate([self._pcm, pcm])
        for word in _decode_words(self._pcm)[self._word_count :]:
            self._word_count += 1
            if self._has_segments:
                self._words = [*self._words, word]
                yield Transcript(self._utterance_id, self._words, False, 0)
            else:
                yield from (
                    self._sequencer.begin_word(word.text, word.start),
                    self._sequencer.end_word(word.end),
                )
        if self._words and not self._pcm[-round(_PAUSE_SECONDS * SAMPLE_RATE) :].any():
            yield from self.end_utterance()

    def end_utterance(self):
        if words := self._words:
            text = " ".join(word.text for word in words)
            segment = TranscriptSegment(text, words[0].start, words[-1].end, words, "en")
            yield Transcript(self._utterance_id, words, True, len(words), [segment])
            self._utterance_id, self._words = self._utterance_id + 1, []


def _decode_words(pcm):
    """Return the words that have ended. The word w9 ends a sentence."""
    words, index, levels = [], 0, np.rint(10 * pcm[_STEP_SAMPLES // 2 :: _STEP_SAMPLES]).astype(int).tolist()
    for level, run in groupby(levels):
        start, index = index, index + len(list(run))
        if level > 0 and start + 2 < index < len(levels):
            words.append(Word(f"W{level}{'.' * (level == 9)}", start / 50, index / 50, confidence=0.5))
    return words
