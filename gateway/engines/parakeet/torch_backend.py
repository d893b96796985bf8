"""Runs Transformers' modules, on CUDA in 16 bits or on any device in f32."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import ParakeetForTDT

from gateway.engines.cancellation import Cancellation
from gateway.engines.device import describe_torch_runtime
from gateway.engines.parakeet.backend import CANDIDATE_COUNT, JointOutput
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.features import Features


class TorchBackend:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self.runtime = describe_torch_runtime(device, dtype)
        is_cuda = device.type == "cuda"
        self.worker_count, self.batching_gain = 2 if is_cuda else 1, 30.0 if is_cuda else 2.0
        self.max_batch_size, self.max_batch_seconds = (128, 1000.0) if is_cuda else (8, 30.0)
        self._checkpoint, self._device, self._dtype = checkpoint, device, dtype
        self._model = ParakeetForTDT.from_pretrained(checkpoint.directory, dtype=dtype).to(device).eval()
        # These are a small share of the work, and close logits decide between words.
        self._decoder, self._joint = self._model.decoder.float(), self._model.joint.float()
        self._decoder.lstm.flatten_parameters()  # or cuDNN would copy them in each call
        self._width = checkpoint.predictor_width
        self.zero_state = torch.zeros((1 + 2 * checkpoint.predictor_layer_count) * self._width, device=device)

    @torch.inference_mode()
    def encode(self, batch: list[Features], cancellation: Cancellation) -> list[Sequence[Tensor]]:
        features = pad_sequence([torch.from_numpy(item) for item in batch], batch_first=True)
        mask = torch.arange(features.shape[1]) < torch.tensor([len(item) for item in batch])[:, None]
        output = self._model.get_audio_features(features.to(self._device, self._dtype), mask.to(self._device))
        frame_counts = output.attention_mask.sum(1).tolist()
        return [
            frames[:count] for frames, count in zip(output.pooler_output.float(), frame_counts, strict=True)
        ]

    @torch.inference_mode()
    def advance_predictor(self, states: list[Tensor], tokens: list[int]) -> Sequence[Tensor]:
        vectors = torch.stack(states).view(len(states), -1, self._width).transpose(0, 1)
        embeddings = self._decoder.embedding(torch.tensor(tokens, device=self._device)[:, None])
        output, next_state = self._decoder.lstm(
            embeddings, (vectors[1::2].contiguous(), vectors[2::2].contiguous())
        )
        next_vectors = torch.stack(next_state, 1).permute(2, 0, 1, 3).flatten(1)
        return torch.cat([self._decoder.decoder_projector(output[:, 0]), next_vectors], 1).unbind()

    @torch.inference_mode()
    def run_joint(
        self, frames: list[Tensor], states: list[Tensor], token_bias: NDArray[np.float32]
    ) -> JointOutput:
        logits = self._joint(torch.stack(states)[:, : self._width], torch.stack(frames))
        size = self._checkpoint.vocabulary_size
        logprobs, tokens = (
            logits[:, :size].log_softmax(1) + torch.from_numpy(token_bias).to(self._device)
        ).topk(min(CANDIDATE_COUNT, size))
        return JointOutput(
            *(tensor.cpu().numpy() for tensor in (logprobs, tokens, logits[:, size:].argmax(1)))
        )
