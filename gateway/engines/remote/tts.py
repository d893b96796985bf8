"""Text to speech by another server, with one request per sentence."""

import base64
import hashlib
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from typing import Any
from urllib.parse import quote

import msgpack
import soxr

from gateway.audio.pcm import make_silence
from gateway.config.modules.remote import RemoteConfig
from gateway.engines.base import EngineContext, SentenceSynthesizer, SentenceTtsEngine
from gateway.engines.remote.http_engine import (
    HttpEngine,
    drop_none_values,
    iterate_in_background,
    make_backend_error,
)
from gateway.engines.remote.wav import WavReader, encode_wav
from gateway.engines.word_timestamps import attach_word_timestamps
from gateway.errors import BadInput, NotFoundError
from gateway.streams import Capabilities, Pcm, StreamOptions, VoiceClip
from gateway.text.language import get_language_code, guess_language

_CLONED_VOICE_PREFIX = "gateway-"  # of the id of each voice that a gateway uploads to the backend
# Some releases of fish-speech stream their codec's samples without the WAV header.
_FISH_SAMPLE_RATE = 44_100
_FISH_SAMPLING_RANGES = {"temperature": (0.1, 1.0), "top_p": (0.1, 1.0), "repetition_penalty": (0.9, 2.0)}
_MAX_SENTENCE_SECONDS = 300  # stops a backend whose generation does not terminate

type Fields = dict[str, Any]
type Request = tuple[str, Fields]  # a path, and httpx's arguments


class RemoteTts(HttpEngine, SentenceTtsEngine):
    def __init__(self, config: RemoteConfig, context: EngineContext) -> None:
        super().__init__(config)
        self._is_fish_dialect = config.dialect == "fish"
        self._voice_namespace = f"{context.instance_name}/{context.name}"
        self._cloned_voice_fields: dict[str, Fields] = {}  # name -> the request fields that select it
        default_voice = config.default_voice or next(iter(config.voices), None)
        with self._classify_startup_errors():
            voices = self._list_voices()
            # The API process may add the default voice only after the engine has started.
            is_available = (voices is None or default_voice in voices) and default_voice not in config.voices
            try:
                self._sample_rate = self._probe_sample_rate(default_voice if is_available else None)
            except BadInput:  # the backend may require a voice
                if default_voice or not voices:
                    raise
                default_voice = next(iter(voices))
                self._sample_rate = self._probe_sample_rate(default_voice)
        self.capabilities = Capabilities(
            languages=self._languages,
            voices=voices,
            default_voice=default_voice,
            cloning=self._is_fish_dialect or config.cloning,
            needs_leading_silence=True,
            sound_tags=True,
            details={"dialect": config.dialect},
        )

    def _list_voices(self) -> dict[str, str | None] | None:
        """Return None if the backend lists no voices. It then validates each name itself."""
        model, entries = self._config.model, None
        # Speaches lists a model's voices with the model, and those of all models at /v1/audio/voices.
        paths = ("/v1/voices", *([f"/v1/models/{quote(model)}"] if model else ()), "/v1/audio/voices")
        for path in () if self._is_fish_dialect else paths:
            with suppress(NotFoundError, BadInput):
                response = self._request_json("GET", path, params=drop_none_values({"model": model}))
                if isinstance(
                    entries := response.get("voices") if isinstance(response, dict) else response, list
                ):
                    break
        voices: dict[str, str | None] = {}
        for entry in entries if isinstance(entries, list) else []:
            match entry:
                case str(name):
                    voices[name] = None
                case {"id": str(name)} | {"name": str(name)}:
                    language = entry.get("language") or entry.get("ref_lang")
                    voices[name] = get_language_code(language) if isinstance(language, str) else None
        voices = {
            name: language for name, language in voices.items() if not name.startswith(_CLONED_VOICE_PREFIX)
        }
        if not (voices or self._config.cloning or self._is_fish_dialect):
            return None
        return dict.fromkeys(self._config.voices) | voices  # the config's clips are listed first

    def _probe_sample_rate(self, voice: str | None) -> int:
        """The request also warms up the backend, and validates `api_key` and `model`."""
        request = self._build_request("Hello.", StreamOptions(), self._get_voice_fields(voice))
        chunks = iterate_in_background(partial(self._fetch_audio, request))
        return int(max(chunk[0] for chunk in chunks if chunk))

    def add_voice(self, clip: VoiceClip) -> None:
        audio = encode_wav(clip.pcm, clip.sample_rate)
        if self._is_fish_dialect:
            if not clip.text:
                raise BadInput("this model needs the recording's transcript", "ref_text")
            self._cloned_voice_fields[clip.name] = {"references": [{"audio": audio, "text": clip.text}]}
            return
        # Under `clip.name`, it could replace a voice of the backend or of another gateway.
        digest = hashlib.sha256(
            f"{self._voice_namespace}/{clip.name}/{clip.text}".encode() + audio
        ).hexdigest()
        voice_fields = {"voice": _CLONED_VOICE_PREFIX + digest[:32]}
        body = {
            "voice_id": voice_fields["voice"],
            "ref_audio_b64": base64.b64encode(audio).decode(),
            "mode": "icl_spk" if clip.text else "spk",
            "ref_text": clip.text,
            "lang": clip.language or self._config.language or (clip.text and guess_language(clip.text)),
            "model": self._config.model,
            "replace": True,
        }
        self._request_json("POST", "/v1/voices", json=drop_none_values(body))
        if self._cloned_voice_fields.get(clip.name) != voice_fields:
            self.remove_voice(clip.name)
        self._cloned_voice_fields[clip.name] = voice_fields

    def remove_voice(self, name: str) -> None:
        if (voice_fields := self._cloned_voice_fields.pop(name, None)) and not self._is_fish_dialect:
            with suppress(NotFoundError):
                self._request_json(
                    "DELETE",
                    f"/v1/voices/{voice_fields['voice']}",
                    params=drop_none_values({"model": self._config.model}),
                )

    def get_sample_rate(self, options: StreamOptions) -> int:
        return self._sample_rate

    def create_session(self, options: StreamOptions) -> SentenceSynthesizer:
        voice_fields = self._get_voice_fields(options.voice)
        return lambda words: attach_word_timestamps(
            words,
            lambda text: self._stream_audio(self._build_request(text, options, voice_fields)),
            self._sample_rate,
        )

    def _get_voice_fields(self, name: str | None) -> Fields:
        if name in self._cloned_voice_fields:
            return self._cloned_voice_fields[name]
        if name and self._is_fish_dialect:
            raise BadInput(f"the voice {name!r} was deleted", "voice")
        return drop_none_values({"voice": name})

    def _build_request(self, text: str, options: StreamOptions, voice_fields: Fields) -> Request:
        config = self._config
        fields = config.parameters | drop_none_values(asdict(options.sampling)) | voice_fields
        if self._is_fish_dialect:
            body = {"use_memory_cache": "on", "normalize": False, "streaming": True, **fields}
            body |= {"text": text, "format": "wav"}
            for name, (minimum, maximum) in _FISH_SAMPLING_RANGES.items():
                if (value := getattr(options.sampling, name)) is not None:
                    body[name] = float(min(max(value, minimum), maximum))
            headers = {"Content-Type": "application/msgpack"}
            return "/v1/tts", {"content": msgpack.packb(body), "headers": headers}
        model_fields = drop_none_values(
            {"model": config.model, "language": options.language or config.language}
        )
        body = {"stream": True, **fields, **model_fields}
        return "/v1/audio/speech", {"json": body | {"input": text, "response_format": "wav"}}

    def _stream_audio(self, request: Request) -> Generator[Pcm]:
        """Yield empty chunks while the backend sends nothing, so that the stream adapter can cancel."""
        resampler = None  # only for a voice whose sample rate differs from the probed one
        with closing(iterate_in_background(partial(self._fetch_audio, request))) as chunks:
            for chunk in chunks:
                sample_rate, pcm = chunk or (self._sample_rate, make_silence(0))
                if sample_rate != self._sample_rate:
                    resampler = resampler or soxr.ResampleStream(sample_rate, self._sample_rate, 1)
                    pcm = resampler.resample_chunk(pcm)
                yield pcm
        if resampler:
            yield resampler.resample_chunk(make_silence(0), last=True)

    async def _fetch_audio(self, request: Request, emit: Callable[[tuple[int, Pcm]], None]) -> None:
        path, arguments = request
        sample_count = 0

        async def run_attempt() -> None:
            nonlocal sample_count
            async with self._open_response("POST", path, **arguments) as response:
                may_lack_header = (
                    self._is_fish_dialect and response.headers.get("content-type") == "audio/wav"
                )
                reader = WavReader(_FISH_SAMPLE_RATE if may_lack_header else None)
                async for data in response.aiter_bytes():
                    if len(pcm := reader.feed(data)):
                        sample_count += len(pcm)
                        if sample_count > _MAX_SENTENCE_SECONDS * reader.sample_rate:
                            raise make_backend_error(
                                f"sent more than {_MAX_SENTENCE_SECONDS} s of audio for one sentence"
                            )
                        emit((reader.sample_rate, pcm))
            reader.finish()
            if not sample_count:
                raise make_backend_error("sent no audio")

        await self._run_with_retries(run_attempt, lambda: sample_count > 0)
