"""faster-whisper with its defaults (beam 5, temperature fallback) and `vad_filter`, with cached results."""

import hashlib
import json
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import ctranslate2
from faster_whisper import WhisperModel
from faster_whisper.feature_extractor import FeatureExtractor

from bench.accuracy.sets import read_audio
from gateway.config.base import PathSpec
from gateway.config.fetch import fetch_path
from gateway.config.modules.whisper import WHISPER_FILES
from gateway.engines.whisper.convert import convert_checkpoint


def fetch_converted_checkpoint(model: str) -> Path:
    """Return the CTranslate2 directory that the gateway itself loads for `model`."""
    return convert_checkpoint(Path(fetch_path(model, PathSpec("model", WHISPER_FILES))))


class Peer:
    def __init__(self, model_directory: Path, cache_directory: Path, worker_count: int) -> None:
        self._model_directory, self._worker_count = model_directory, worker_count
        self._cache_directory = cache_directory / f"faster-whisper-{version('faster-whisper')}"
        self._cache_directory.mkdir(parents=True, exist_ok=True)

    @cached_property
    def _model(self) -> WhisperModel:
        ctranslate2.set_random_seed(0)
        model = WhisperModel(
            str(self._model_directory),
            "cpu",
            compute_type="int8",
            cpu_threads=1,
            num_workers=self._worker_count,
        )
        # The converted checkpoint has no preprocessor config with the number of mel bins.
        model.feature_extractor = FeatureExtractor(model.model.n_mels)
        return model

    def transcribe(self, path: Path, language: str | None) -> tuple[str, str]:
        """Return the text and its language. `language=None` detects it."""
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:24]
        cache_path = self._cache_directory / f"{digest}-{language or 'auto'}.json"
        if cache_path.is_file():
            return tuple(json.loads(cache_path.read_text()))
        segments, info = self._model.transcribe(read_audio(path), language=language, vad_filter=True)
        result = "".join(segment.text for segment in segments).strip(), info.language
        # Detection only selects the language token, so this is also the result for that language.
        for target in (cache_path, cache_path.with_stem(f"{digest}-{info.language}")):
            if not target.exists():
                target.write_text(json.dumps(result))
        return result
