"""The three ONNX graphs of Qwen3-ASR, and greedy decoding over them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from faster_whisper.feature_extractor import FeatureExtractor
from numpy.typing import NDArray

from gateway.engines.base import EngineContext
from gateway.engines.device_onnx import select_onnx_providers
from gateway.engines.onnx_graph import open_session
from gateway.errors import SetupError
from gateway.streams import Pcm

SAMPLE_RATE = 16_000
_MIN_INPUT_SAMPLES = SAMPLE_RATE // 2
_GRAPH_NAMES = ("encoder", "decoder_init", "decoder_step")
_FEATURE_EXTRACTOR = FeatureExtractor(128)

type Array = NDArray[np.float32]


def compute_log_mel(pcm: Pcm) -> Array:
    """Return Whisper's log-mel spectrogram [1, 128, frames], without its padding to 30 s."""
    mel = _FEATURE_EXTRACTOR(pcm, padding=max(_MIN_INPUT_SAMPLES - len(pcm), 0))
    return np.ascontiguousarray(mel[None], np.float32)


class Qwen3ModelRunner:
    def __init__(self, model_directory: Path, quantization: str | None, context: EngineContext) -> None:
        paths = [_find_graph_file(model_directory, graph_name, quantization) for graph_name in _GRAPH_NAMES]
        self.file_names = [path.name for path in paths]
        self._embeddings = _load_embeddings(model_directory)
        providers = select_onnx_providers(context)
        self._encoder_session, self._prefill_session, self._decode_session = (
            _create_session(path, providers, context) for path in paths
        )
        if "audio_features" not in (graph_input.name for graph_input in self._prefill_session.get_inputs()):
            raise SetupError(f"model: {paths[1].name} takes no audio_features; export it with a newer tool")
        self._device = ("cuda", providers[0][1]["device_id"]) if len(providers) > 1 else ("cpu", 0)

    def encode(self, pcm: Pcm) -> Array:
        """Return the audio features [1, positions, hidden]."""
        features: Array = self._encoder_session.run(["audio_features"], {"mel": compute_log_mel(pcm)})[0]
        return features

    def generate_tokens(self, prompt: list[int], features: Array, audio_offset: int) -> Iterator[int]:
        """Yield greedy tokens indefinitely. `features` replace the prompt's tokens from `audio_offset`."""
        position = len(prompt)
        inputs: dict[str, Any] = {
            "input_ids": np.array([prompt], np.int64),
            "position_ids": np.arange(position, dtype=np.int64)[None],
            "audio_features": features,
            "audio_offset": np.array([audio_offset], np.int64),
        }
        token, kv_cache = self._run_decoder(self._prefill_session, inputs, {})
        while True:
            yield token
            inputs = {
                "input_embeds": self._embeddings[None, None, token].astype(np.float32),
                "position_ids": np.array([[position]], np.int64),
            }
            token, kv_cache = self._run_decoder(self._decode_session, inputs, kv_cache)
            position += 1

    def _run_decoder(
        self, session: Any, inputs: dict[str, Any], kv_cache: dict[str, Any]
    ) -> tuple[int, dict[str, Any]]:
        """Return the next token and the KV cache, whose device buffers the next step binds as input."""
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, value in kv_cache.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_output("logits")
        binding.bind_output("present_keys", *self._device)
        binding.bind_output("present_values", *self._device)
        session.run_with_iobinding(binding)
        logits, keys, values = binding.get_outputs()
        return int(logits.numpy()[0, -1].argmax()), {"past_keys": keys, "past_values": values}


def _find_graph_file(model_directory: Path, graph_name: str, quantization: str | None) -> Path:
    """An export omits the quantized file of a graph that does not benefit from quantization."""
    unquantized, int4 = model_directory / f"{graph_name}.onnx", model_directory / f"{graph_name}.int4.onnx"
    if quantization and not any(model_directory.glob("*.int4.onnx")):
        raise SetupError(f"quantization: {model_directory} has no *.int4.onnx file")
    if quantization and int4.is_file():
        return int4
    if unquantized.is_file():
        return unquantized
    hint = 'set quantization = "int4"' if int4.is_file() else "it must be an ONNX export of Qwen3-ASR"
    raise SetupError(f"model: {model_directory} lacks {unquantized.name}; {hint}")


def _create_session(path: Path, providers: list[Any], context: EngineContext) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = context.threads
    options.enable_mem_pattern = False  # no two steps have the same shapes
    options.add_session_config_entry("session.force_spinning_stop", "1")  # engines share the cores
    return open_session(path, options, providers)


def _load_embeddings(model_directory: Path) -> NDArray[np.floating]:
    """Return the table [vocabulary, hidden]. It is memory-mapped, because a transcript reads few rows."""
    try:
        config = json.loads((model_directory / "config.json").read_text(encoding="utf-8-sig"))
        decoder_config = config.get("decoder", config)
        shape = decoder_config["vocab_size"], decoder_config["hidden_size"]
    except (ValueError, KeyError) as error:
        raise SetupError("model: config.json must give decoder.vocab_size and decoder.hidden_size") from error
    path = model_directory / "embed_tokens.bin"
    element_bytes = path.stat().st_size / (shape[0] * shape[1])
    if element_bytes not in (2, 4):
        raise SetupError(f"model: {path.name} is not the {shape[0]} x {shape[1]} floats of config.json")
    return np.asarray(np.memmap(path, f"<f{element_bytes:.0f}", "r", shape=shape))
