"""The engine of the Mimi module: decodes the codes of all rooms in one batch."""

from dataclasses import dataclass

import torch

from gateway.config.modules.kyutai import MimiConfig
from gateway.engines.base import EngineContext, EngineStream, FrameEngine
from gateway.engines.device import describe_torch_runtime, select_torch_device
from gateway.errors import BadInput, SetupError
from gateway.nn.checkpoints import load_mimi
from gateway.nn.config import MIMI_CODEBOOK_SIZE
from gateway.nn.mimi import MimiDecoder
from gateway.nn.precision import select_dtype
from gateway.streams import Audio, Capabilities, Codes, EndOfInput, Text

CODEBOOK_COUNT = 8


@dataclass(slots=True)
class CodecStreamState:
    stream: EngineStream
    slot: int
    pending_codes: list[int] | None = None


class MimiEngine(FrameEngine[CodecStreamState]):
    def __init__(self, config: MimiConfig, context: EngineContext) -> None:
        device = select_torch_device(context)
        try:
            weights = load_mimi(config.audio_tokenizer_file, codebook_count=CODEBOOK_COUNT)
        except ValueError as error:
            raise SetupError(f"audio_tokenizer_file: {error}") from error
        dtype, slot_count = select_dtype(config.dtype_override, device), max(config.slot_count, 1)
        self.capabilities = Capabilities(runtime=describe_torch_runtime(device, dtype))
        self._decoder = MimiDecoder(
            weights, slot_count=slot_count, codebook_count=CODEBOOK_COUNT, device=device, dtype=dtype
        )

    def profile_step(self, batch_size: int) -> None:
        self._decoder.set_full_context(range(batch_size))
        self._decoder.step(range(batch_size), torch.zeros(batch_size, CODEBOOK_COUNT, dtype=torch.long)).cpu()

    def open_stream(self, stream: EngineStream, slot: int) -> CodecStreamState:
        self._decoder.reset(slot)
        return CodecStreamState(stream, slot)

    def prepare_step(self, state: CodecStreamState) -> bool:
        stream = state.stream
        while state.pending_codes is None and stream.inbox:
            match stream.recv_nowait():
                case Codes(codes):
                    _validate_codes(codes)
                    state.pending_codes = codes
                case Text() as text:
                    stream.send_nowait(text)
                case EndOfInput():
                    stream.end()
        return state.pending_codes is not None

    def step(self, states: list[CodecStreamState]) -> None:
        codes = torch.tensor([state.pending_codes for state in states])
        pcm = self._decoder.step([state.slot for state in states], codes)
        for state, frame in zip(states, pcm.cpu().numpy(), strict=True):
            state.pending_codes = None
            state.stream.send_nowait(Audio(frame))


def _validate_codes(codes: list[int]) -> None:
    if len(codes) != CODEBOOK_COUNT:
        raise BadInput(f"a frame has {CODEBOOK_COUNT} codes; got {len(codes)}")
    if max(codes) >= MIMI_CODEBOOK_SIZE:
        raise BadInput(f"code {max(codes)} is out of range; codes go from 0 to {MIMI_CODEBOOK_SIZE - 1}")
