"""The Mimi codec, streaming one 80 ms frame per step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gateway.nn.attention import KvCache
from gateway.nn.checkpoints import Weights
from gateway.nn.config import FRAME_SAMPLES, MIMI_CODEBOOK_SIZE, MIMI_STRIDES, MIMI_TRANSFORMER
from gateway.nn.conv import ConvStateCache, ConvStateLayout, ResidualBlock, TransposedConv, elu, load_conv
from gateway.nn.graphs import CudaGraphRunner
from gateway.nn.precision import TensorOptions
from gateway.nn.quantizer import Quantizer, load_dequantizer
from gateway.nn.shapes import check_shape
from gateway.nn.transformer import Transformer

# The layers near the audio sample rate have small weights and large activations. A CPU runs them in
# microbatches, so that the activations stay in its cache.
_MICROBATCH_SIZE = 4
_CLIP_FRAMES_PER_STEP = 16


class _StreamingState:
    """The KV cache and convolution state of all slots of an encoder or a decoder."""

    def __init__(
        self, layout: ConvStateLayout, slot_count: int, options: TensorOptions, capacity: int | None = None
    ) -> None:
        self.cache = KvCache(MIMI_TRANSFORMER, slot_count, options, capacity)
        self.conv_states = ConvStateCache(layout, slot_count, options)

    def get_starting_rows(self, slots: Sequence[int]) -> list[int]:
        """Validate `slots`, and return the rows whose streams are at their first frame."""
        self.cache.validate_slots(slots)
        return [row for row, slot in enumerate(slots) if self.cache.positions[slot] == 0]


class MimiDecoder:
    def __init__(
        self,
        weights: Weights,
        *,
        slot_count: int,
        codebook_count: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        options, layout = TensorOptions(device, dtype), ConvStateLayout()
        self._codebook_count = codebook_count
        self._dequantize = load_dequantizer(weights, codebook_count, options)
        # The upsampling convolution is depthwise: [4 taps, 512 channels].
        taps = options.copy_to_device(weights["upsample.convtr.convtr.convtr.weight"][:, 0].T)
        self._current_taps, self._previous_taps = taps[:2], taps[2:]
        self._upsample_state = layout.allocate_state(1, MIMI_TRANSFORMER.d_model)
        self._transformer = Transformer(weights, "decoder_transformer.transformer", MIMI_TRANSFORMER, options)
        self._input_conv = load_conv(weights, "decoder.model.0", 1, layout, options)
        self._stages = [
            (
                TransposedConv(weights, f"decoder.model.{2 + 3 * stage}", layout, options),
                ResidualBlock(weights, f"decoder.model.{3 + 3 * stage}", layout, options),
            )
            for stage in range(len(MIMI_STRIDES))
        ]
        self._output_conv = load_conv(weights, "decoder.model.14", 1, layout, options)
        self._seanet_runner = CudaGraphRunner(self._run_seanet, device, slot_count, is_stateful=True)
        self._streaming_state = _StreamingState(layout, slot_count, options)
        # Warm up, so that graphs are captured and their memory is allocated at load time.
        self.step([0], torch.zeros(1, codebook_count, dtype=torch.long))
        self.reset(0)

    def reset(self, slot: int) -> None:
        self._streaming_state.cache.reset(slot)

    def set_full_context(self, slots: Sequence[int]) -> None:
        self._streaming_state.cache.set_full_context(slots)

    @torch.inference_mode()
    def step(self, slots: Sequence[int], codes: Tensor) -> Tensor:
        """Decode `codes` [n, codebooks] to f32 samples [n, 1920] on the model's device.

        Only codes on the CPU are range-checked: on a GPU, the check would force a sync.
        """
        check_shape("codes", codes, len(slots), self._codebook_count)
        streaming_state = self._streaming_state
        starting_rows = streaming_state.get_starting_rows(slots)
        if codes.is_cpu and not 0 <= int(codes.min()) <= int(codes.max()) < MIMI_CODEBOOK_SIZE:
            raise ValueError(f"codes must be from 0 to {MIMI_CODEBOOK_SIZE - 1}")
        with streaming_state.conv_states.gather_state(slots, starting_rows) as states:
            latent = self._dequantize(codes)[:, None]
            previous_latent = self._upsample_state.prepend_to(latent, states)[:, :1]
            x = torch.addcmul(latent * self._current_taps, previous_latent, self._previous_taps)
            return self._seanet_runner(self._transformer(x, streaming_state.cache, slots), states)

    def _run_seanet(self, x: Tensor, states: Tensor) -> Tensor:
        x = self._input_conv(x, states)
        for upsample, block in self._stages[:1]:
            x = block(upsample(elu(x), states), states)
        return _run_in_microbatches(self._run_high_rate_layers, x, states).flatten(1).float()

    def _run_high_rate_layers(self, x: Tensor, states: Tensor) -> Tensor:
        for upsample, block in self._stages[1:]:
            x = block(upsample(elu(x), states), states)
        return self._output_conv(elu(x), states)


class MimiEncoder:
    """Always runs in f32, because a rounding error would change the nearest centroid.

    Only the downsampling convolution pads the start of a stream by replicating its first input.
    `pad_with_zeros` selects zero padding, as in a slot that moshi-server's batched encoder has reset.
    That changes the first frame's codes.
    """

    def __init__(
        self,
        weights: Weights,
        *,
        slot_count: int,
        codebook_count: int,
        device: torch.device,
        pad_with_zeros: bool = False,
    ) -> None:
        self._pads_with_zeros = pad_with_zeros
        self._options = options = TensorOptions(device, torch.float32)
        self._layout = layout = ConvStateLayout()
        self._input_conv = load_conv(weights, "encoder.model.0", 1, layout, options)
        self._stages = [
            (
                ResidualBlock(weights, f"encoder.model.{1 + 3 * stage}", layout, options),
                load_conv(weights, f"encoder.model.{3 + 3 * stage}", stride, layout, options),
            )
            for stage, stride in enumerate(reversed(MIMI_STRIDES))
        ]
        self._output_conv = load_conv(weights, "encoder.model.14", 1, layout, options)
        self._transformer = Transformer(weights, "encoder_transformer.transformer", MIMI_TRANSFORMER, options)
        self._downsample = load_conv(weights, "downsample.conv", 2, layout, options)
        self._quantize = CudaGraphRunner(Quantizer(weights, codebook_count, options), device, slot_count)
        self._seanet_runner = CudaGraphRunner(self._run_seanet, device, slot_count, is_stateful=True)
        self._streaming_state = _StreamingState(layout, slot_count, options)
        # Warm up, so that graphs are captured and their memory is allocated at load time.
        self.step([0], torch.zeros(1, FRAME_SAMPLES))
        self.reset(0)

    def reset(self, slot: int) -> None:
        self._streaming_state.cache.reset(slot)

    def set_full_context(self, slots: Sequence[int]) -> None:
        self._streaming_state.cache.set_full_context(slots)

    @torch.inference_mode()
    def step(self, slots: Sequence[int], pcm: Tensor) -> Tensor:
        """Encode `pcm` [n, 1920] to int64 codes [n, codebooks] on the model's device."""
        check_shape("pcm", pcm, len(slots), FRAME_SAMPLES)
        return self._quantize(self._encode_frames(self._streaming_state, slots, pcm)[:, 0])

    @torch.no_grad()
    def encode_to_latent(self, clip: Tensor) -> Tensor:
        """Encode `clip` [samples], padded to whole frames, to its unquantized latent [frames, 512].

        It uses no slot, so open streams are unaffected.
        """
        if clip.ndim != 1 or not len(clip):
            raise ValueError(f"expected a non-empty clip of shape [samples], got {list(clip.shape)}")
        # The cache holds one chunk beyond the context, so every position attends to its full history.
        capacity = MIMI_TRANSFORMER.context + 2 * _CLIP_FRAMES_PER_STEP
        streaming_state = _StreamingState(self._layout, 1, self._options, capacity)
        streaming_state.cache.uses_graphs = False  # a graph would be replayed for this clip only
        padded = functional.pad(clip, (0, -len(clip) % FRAME_SAMPLES))[None]
        chunks = torch.split(padded, _CLIP_FRAMES_PER_STEP * FRAME_SAMPLES, 1)
        return torch.cat([self._encode_frames(streaming_state, [0], chunk)[0] for chunk in chunks])

    def _encode_frames(self, streaming_state: _StreamingState, slots: Sequence[int], pcm: Tensor) -> Tensor:
        """Encode `pcm` [n, frames * 1920] to the latent [n, frames, 512]."""
        starting_rows = streaming_state.get_starting_rows(slots)
        with streaming_state.conv_states.gather_state(slots, starting_rows) as states:
            x = pcm.to(self._options.device, torch.float32, non_blocking=True)[:, :, None]
            run_seanet = self._seanet_runner if streaming_state.cache.uses_graphs else self._run_seanet
            x = self._transformer(run_seanet(x, states), streaming_state.cache, slots)
            for row in [] if self._pads_with_zeros else starting_rows:
                self._downsample.state.get_view(states)[row] = x[row, 0]
            return self._downsample(x, states)

    def _run_seanet(self, x: Tensor, states: Tensor) -> Tensor:
        x = _run_in_microbatches(self._run_high_rate_layers, x, states)
        for block, downsample in self._stages[3:]:
            x = downsample(elu(block(x, states)), states)
        return self._output_conv(elu(x), states)

    def _run_high_rate_layers(self, x: Tensor, states: Tensor) -> Tensor:
        x = self._input_conv(x, states)
        for block, downsample in self._stages[:3]:
            x = downsample(elu(block(x, states)), states)
        return x


def _run_in_microbatches(layers: Callable[[Tensor, Tensor], Tensor], x: Tensor, states: Tensor) -> Tensor:
    if not x.is_cpu or len(x) <= _MICROBATCH_SIZE:
        return layers(x, states)
    microbatches = zip(torch.split(x, _MICROBATCH_SIZE), torch.split(states, _MICROBATCH_SIZE), strict=True)
    return torch.cat([layers(*microbatch) for microbatch in microbatches])
