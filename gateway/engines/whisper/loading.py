"""Selects the backend, on a device that works."""

import logging

import ctranslate2

from gateway.audio.pcm import make_silence
from gateway.config.modules.whisper import WhisperConfig
from gateway.engines.base import EngineContext
from gateway.engines.whisper.backend import SAMPLE_RATE, Backend, DecodeRequest
from gateway.engines.whisper.checkpoint import WhisperCheckpoint
from gateway.engines.whisper.ctranslate2_backend import CTranslate2Backend
from gateway.engines.whisper.onnx_backend import OnnxBackend
from gateway.errors import SetupError

log = logging.getLogger(__name__)


def create_backend(checkpoint: WhisperCheckpoint, config: WhisperConfig, context: EngineContext) -> Backend:
    def create_ctranslate2_backend(device: str, compute_type: str) -> Backend:
        return CTranslate2Backend(
            checkpoint,
            beam_size=config.beam_size,
            thread_count=context.threads,
            device=device,
            compute_type=compute_type,
        )

    device, compute_type = context.device, config.compute_type
    if device.startswith("cuda") or (device == "auto" and ctranslate2.get_cuda_device_count()):
        try:
            backend = create_ctranslate2_backend("cuda" if device == "auto" else device, compute_type)
            # cuBLAS is loaded at the first matrix product, not with the model.
            prompt = [checkpoint.vocabulary.start_token, checkpoint.vocabulary.no_timestamps_token]
            backend.encode(make_silence(SAMPLE_RATE)).decode(DecodeRequest(prompt, [], max_tokens=1))
            return backend
        except (RuntimeError, ValueError) as error:
            cause = f"{error}. Whisper on CUDA needs CUDA 12's cuBLAS (nvidia-cublas-cu12) on LD_LIBRARY_PATH"
            if device != "auto":
                raise SetupError(f"device={device!r} is unavailable: {cause}") from error
            log.warning("%s: device='auto' selects the CPU: %s", context.name, cause)
            if compute_type not in ctranslate2.get_supported_compute_types("cpu"):
                compute_type = "auto"
    elif device not in ("auto", "cpu"):
        raise SetupError(f'device={device!r} is unsupported: Whisper runs on "cpu" or "cuda"')
    if compute_type not in ("auto", "int8"):
        return create_ctranslate2_backend("cpu", compute_type)
    return OnnxBackend(
        checkpoint,
        beam_size=config.beam_size,
        thread_count=context.threads,
        padding_stride=config.padding_stride,
    )
