"""Exports a Parakeet checkpoint for onnx-asr, with the graph interfaces of NeMo's export.

`python -m bench.peers.parakeet_export` fills the cache ahead of a benchmark. It writes 4 GB.
"""

import json
from functools import partial
from pathlib import Path

import onnx
import onnx.parser
import torch
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer
from torch import Tensor
from transformers import ParakeetForTDT

from gateway.audio.vad_graph import get_silero_path
from gateway.config.base import PathSpec
from gateway.config.fetch import fetch_path
from gateway.config.modules.parakeet import PARAKEET_FILES
from gateway.utils.cache import convert_once

MODEL = "nvidia/parakeet-tdt-0.6b-v3"
_OPSET = 17
# onnx-asr expects Silero's own interface. These nodes adapt faster-whisper's copy to it, for batch size 1.
_VAD_ADAPTER = """
adapter (float[2, 1, 128] state, int64[1] sr) => (float[1, 1] output, float[2, 1, 128] stateN) {
    h, c = Split<axis = 0, num_outputs = 2>(state)
    output = Flatten(speech_probs)
    stateN = Concat<axis = 0>(hn, cn)
}
"""


class _Encoder(torch.nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector

    def forward(self, audio_signal: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        mask = torch.arange(audio_signal.shape[2]) < length[:, None]
        output = self.encoder(audio_signal.transpose(1, 2), mask)
        return self.projector(output.last_hidden_state).transpose(1, 2), output.attention_mask.sum(1)


class _DecoderJoint(torch.nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(self, frames: Tensor, targets: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        output, state = self.decoder.lstm(self.decoder.embedding(targets), (hidden, cell))
        return self.joint(self.decoder.decoder_projector(output), frames.transpose(1, 2)), *state


def fetch_export() -> Path:
    """Return the directory with the f32 graphs, their dynamic int8 versions, and the VAD."""
    checkpoint = Path(fetch_path(MODEL, PathSpec("model", PARAKEET_FILES)))
    files = [checkpoint / name for name in PARAKEET_FILES]
    return convert_once(files, "bench-onnx-asr", partial(_export_checkpoint, checkpoint))


def _export_checkpoint(checkpoint: Path, directory: Path) -> None:
    directory.mkdir()
    _export_vad(directory / "silero_vad.onnx")
    model = ParakeetForTDT.from_pretrained(checkpoint, dtype=torch.float32, attn_implementation="eager")
    config = model.config
    _export_decoder_joint(model, directory / "decoder_joint-model.onnx")
    _export_encoder(model, directory / "encoder-model.onnx")
    del model
    for name in ("decoder_joint-model", "encoder-model"):
        quantize_dynamic(directory / f"{name}.onnx", directory / f"{name}.int8.onnx")
        # ONNX Runtime's int8 convolutions are slower than its f32 ones.
        quantize_dynamic(directory / f"{name}.onnx", directory / f"{name}.int8-matmul.onnx", ["MatMul"])
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    pieces = [*map(tokenizer.id_to_token, range(config.blank_token_id)), "<blk>"]
    lines = (f"{piece} {token}\n" for token, piece in enumerate(pieces))
    (directory / "vocab.txt").write_text("".join(lines), encoding="utf-8")
    (directory / "config.json").write_text(json.dumps({"features_size": config.encoder_config.num_mel_bins}))


def _export_encoder(model: ParakeetForTDT, path: Path) -> None:
    torch.onnx.export(
        _Encoder(model).eval().requires_grad_(False),
        (torch.zeros(2, model.config.encoder_config.num_mel_bins, 40), torch.tensor([40, 30])),
        str(path),
        input_names=["audio_signal", "length"],
        output_names=["outputs", "encoded_lengths"],
        dynamic_axes={
            "audio_signal": {0: "batch", 2: "time"},
            "length": {0: "batch"},
            "outputs": {0: "batch", 2: "frames"},
            "encoded_lengths": {0: "batch"},
        },
        opset_version=_OPSET,
        dynamo=False,  # as NeMo does
    )


def _export_decoder_joint(model: ParakeetForTDT, path: Path) -> None:
    width = model.config.decoder_hidden_size
    state = torch.zeros(model.config.num_decoder_layers, 1, width)
    torch.onnx.export(
        _DecoderJoint(model).eval().requires_grad_(False),
        (torch.zeros(1, width, 1), torch.tensor([[0]]), state, state.clone()),
        str(path),
        input_names=["encoder_outputs", "targets", "input_states_1", "input_states_2"],
        output_names=["outputs", "output_states_1", "output_states_2"],
        opset_version=_OPSET,
        dynamo=False,
    )
    exported = onnx.load(path)
    # onnx-asr passes this input, which is always 1. The exporter omits unused inputs.
    exported.graph.input.append(
        onnx.helper.make_tensor_value_info("target_length", onnx.TensorProto.INT64, [1])
    )
    onnx.save(exported, path)


def _export_vad(path: Path) -> None:
    model, adapter = onnx.load(get_silero_path()), onnx.parser.parse_graph(_VAD_ADAPTER)
    model.graph.node.insert(0, adapter.node[0])
    model.graph.node.extend(adapter.node[1:])
    del model.graph.input[1:], model.graph.output[:]
    model.graph.input.extend(adapter.input)
    model.graph.output.extend(adapter.output)
    onnx.save(model, path)


if __name__ == "__main__":
    print(fetch_export())
