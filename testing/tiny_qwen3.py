"""A small seeded Qwen3-ASR from transformers' own classes, exported to the published ONNX layout."""

import json
import shutil
import warnings

import tokenizers
import torch
from torch import nn
from torch.nn import functional as F
from transformers import Qwen3ASRConfig, Qwen3ASRForConditionalGeneration
from transformers.models.qwen3.modeling_qwen3 import apply_rotary_pos_emb

CONTROL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|audio_start|>",
    "<|audio_end|>",
    "<|audio_pad|>",
]
CORPUS = "system user assistant language English French None the a of children market bread dinner walked"


def make_tokenizer():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = [*"ĠĊ,.<>|_", *map(chr, [*range(65, 91), *range(97, 123)])]
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.add_tokens(["<asr_text>"])
    return tokenizer


def make_model(tokenizer, hidden_size=64, layer_count=2):
    ids = [tokenizer.token_to_id(token) for token in CONTROL_TOKENS]
    audio_config = {"encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 64, "d_model": 32}
    text_config = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": hidden_size // 4}
    config = Qwen3ASRConfig(
        audio_config=audio_config | {"output_dim": hidden_size, "downsample_hidden_size": 8},
        text_config=text_config
        | {"hidden_size": hidden_size, "intermediate_size": 3 * hidden_size, "num_hidden_layers": layer_count}
        | {"vocab_size": tokenizer.get_vocab_size()},
        audio_token_id=ids[5],
        pad_token_id=ids[2],
        eos_token_id=[ids[0], ids[2]],
        tie_word_embeddings=False,  # a tied random model repeats its last token
    )
    torch.manual_seed(0)
    model = Qwen3ASRForConditionalGeneration(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim > 1:  # large enough that the output depends on the audio; exact in fp16
            weight.copy_((torch.randn_like(weight) * 1.5 * weight[0].numel() ** -0.5).half())
    for layer in model.model.language_model.layers:
        layer.self_attn.q_norm.weight.fill_(3)  # with uniform attention, one token would repeat
    model.lm_head.weight[[*ids, tokenizer.token_to_id("<asr_text>")]] = 0  # so it never emits a stop token
    return model


class Encoder(nn.Module):
    """transformers' encoder without its data-dependent shapes, which cannot be exported."""

    def __init__(self, model):
        super().__init__()
        self.tower, self.projector = model.model.audio_tower, model.model.multi_modal_projector

    def forward(self, mel):
        tower, frames = self.tower, mel.shape[2]
        x = F.pad(mel, (0, 99))[:, :, : (frames + 99) // 100 * 100]
        x = x.reshape(128, -1, 100).transpose(0, 1)[:, None]
        for convolution in (tower.conv2d1, tower.conv2d2, tower.conv2d3):
            x = F.gelu(convolution(x))
        x = tower.conv_out(x.permute(0, 3, 1, 2).flatten(2)) + tower.positional_embedding.positional_embedding
        x = x.flatten(0, 1)[: frames // 100 * 13 + (frames % 100 + 7) // 8][None]
        window = torch.arange(x.shape[1]) // (13 * 8)
        for layer in tower.layers:
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            q, k, v = (
                split_heads(project(normed), attention.head_dim)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            x = x + attention.out_proj(compute_attention(q, k, v, window[:, None] == window))
            x = x + layer.fc2(F.gelu(layer.fc1(layer.final_layer_norm(x))))
        return self.projector(tower.ln_post(x))


def split_heads(x, head_dim):
    return x.reshape(1, x.shape[1], -1, head_dim).transpose(1, 2)


def compute_attention(q, k, v, visible):
    scores = (q @ k.transpose(2, 3) * q.shape[3] ** -0.5).masked_fill(~visible, -1e30)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


class DecoderStep(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.lm, self.head = model.model.language_model, model.lm_head

    def forward(self, x, positions, past_keys=None, past_values=None):
        cos, sin = self.lm.rotary_emb(x, positions)
        keys, values = [], []
        for index, layer in enumerate(self.lm.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            q = attention.q_norm(split_heads(attention.q_proj(normed), attention.head_dim))
            k = attention.k_norm(split_heads(attention.k_proj(normed), attention.head_dim))
            v = split_heads(attention.v_proj(normed), attention.head_dim)
            q, k = apply_rotary_pos_emb(q, k, cos, sin)
            if past_keys is not None:
                k, v = torch.cat([past_keys[index], k], 2), torch.cat([past_values[index], v], 2)
            keys.append(k)
            values.append(v)
            visible = torch.arange(k.shape[2]) <= positions[0, :, None]
            x = x + attention.o_proj(compute_attention(q, k[:, [0, 0, 1, 1]], v[:, [0, 0, 1, 1]], visible))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.head(self.lm.norm(x)), torch.stack(keys), torch.stack(values)


class DecoderInit(DecoderStep):
    def forward(self, ids, positions, features, offset):
        x = self.lm.embed_tokens(ids)
        audio_indexes = (torch.arange(features.shape[1]) + offset)[None, :, None].expand_as(features)
        return super().forward(x.scatter(1, audio_indexes, features), positions)


def export_onnx(model, tokenizer, directory):
    directory.mkdir(parents=True, exist_ok=True)
    text_config = model.config.text_config
    dynamic = torch.export.Dim.DYNAMIC
    past = [torch.zeros(text_config.num_hidden_layers, 1, 2, 9, text_config.head_dim) for _ in range(2)]
    decoder_outputs = ["logits", "present_keys", "present_values"]
    graphs = {
        "encoder": (Encoder, {"mel": (torch.zeros(1, 128, 350), 2)}, ["audio_features"]),
        "decoder_init": (
            DecoderInit,
            {
                "input_ids": (torch.zeros(1, 20, dtype=torch.long), 1),
                "position_ids": (torch.arange(20)[None], 1),
                "audio_features": (torch.zeros(1, 7, text_config.hidden_size), 1),
                "audio_offset": (torch.tensor([3]), None),
            },
            decoder_outputs,
        ),
        "decoder_step": (
            DecoderStep,
            {
                "input_embeds": (torch.zeros(1, 1, text_config.hidden_size), None),
                "position_ids": (torch.tensor([[9]]), None),
                "past_keys": (past[0], 3),
                "past_values": (past[1], 3),
            },
            decoder_outputs,
        ),
    }
    for name, (graph, inputs, outputs) in graphs.items():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                graph(model).eval(),
                tuple(example for example, _ in inputs.values()),
                directory / f"{name}.onnx",
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[{axis: dynamic} if axis else None for _, axis in inputs.values()],
                external_data=name != "encoder",
                optimize=False,
                verbose=False,
            )
    model.model.language_model.embed_tokens.weight.half().numpy().tofile(directory / "embed_tokens.bin")
    tokenizer.save(str(directory / "tokenizer.json"))
    decoder_config = {"hidden_size": text_config.hidden_size, "vocab_size": text_config.vocab_size}
    (directory / "config.json").write_text(
        json.dumps({"decoder": decoder_config, "embed_tokens_dtype": "float16"})
    )
    return directory


def quantize_to_int4(source, directory):
    """A copy with int4 decoders instead of the f32 ones. The encoder has no int4 form."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxscript.optimizer import optimize

    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("decoder_*"))
    for name in ("decoder_init", "decoder_step"):
        folded = optimize(onnx.load(source / f"{name}.onnx"), input_size_limit=1 << 20)
        quantizer = MatMulNBitsQuantizer(folded, block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(directory / f"{name}.int4.onnx"), True)
    return directory


def add_stop_position(directory, position):
    """Edit the export so that it emits a stop token at sequence `position`. Random weights never do."""
    import onnx

    tokenizer = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
    model = onnx.load(directory / "decoder_step.onnx", load_external_data=False)
    bias = torch.zeros(model.graph.output[0].type.tensor_type.shape.dim[-1].dim_value)
    bias[tokenizer.token_to_id("<|im_end|>")] = 1e4
    constants = {"stop_position": torch.tensor(position), "stop_bias": bias, "no_bias": 0 * bias}
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.numpy(), name))
    (last_node,) = (node for node in model.graph.node if "logits" in node.output)
    last_node.output[0] = "unbiased_logits"
    model.graph.node.extend(
        [
            onnx.helper.make_node("GreaterOrEqual", ["position_ids", "stop_position"], ["must_stop"]),
            onnx.helper.make_node("Where", ["must_stop", "stop_bias", "no_bias"], ["logit_bias"]),
            onnx.helper.make_node("Add", ["unbiased_logits", "logit_bias"], ["logits"]),
        ]
    )
    onnx.save(model, directory / "decoder_step.onnx")
    return directory
