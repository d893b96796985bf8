"""A small seeded VoxCPM2 from the library's own classes, saved in the published layout."""

import json
import string

import torch
from safetensors.torch import save_file
from transformers import LlamaTokenizerFast

from gateway.engines.voxcpm.compat import voxcpm2


def make_model(hidden_size=32, layer_count=2, vocoder_dim=64, lora=None):
    rope_factors = [1.0] * (hidden_size // 4)
    rope = {"type": "longrope", "long_factor": rope_factors, "short_factor": rope_factors}
    local_config = {"hidden_dim": hidden_size, "ffn_dim": 2 * hidden_size, "num_heads": 2, "num_layers": 1}
    config = voxcpm2.VoxCPMConfig(
        lm_config={"bos_token_id": 1, "eos_token_id": 2, "vocab_size": 128, "rms_norm_eps": 1e-5}
        | {"hidden_size": hidden_size, "intermediate_size": 2 * hidden_size, "num_hidden_layers": layer_count}
        | {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 8192}
        | {"scale_emb": 12, "dim_model_base": 256, "scale_depth": 1.4, "rope_theta": 10000}
        | {"rope_scaling": rope | {"original_max_position_embeddings": 8192}},
        feat_dim=8,
        residual_lm_num_layers=1,
        scalar_quantization_latent_dim=16,
        encoder_config=local_config,
        dit_config=local_config | {"cfm_config": {}},
        audio_vae_config={"encoder_dim": 2, "latent_dim": 8, "decoder_dim": vocoder_dim},
        dtype="float32",
        device="cpu",
    )
    vocabulary = ["<unk>", "<s>", "</s>", "▁", *string.ascii_letters, *string.digits, *string.punctuation]
    tokenizer = LlamaTokenizerFast(vocab={token: index for index, token in enumerate(vocabulary)}, merges=[])
    torch.manual_seed(0)
    audio_vae = voxcpm2.AudioVAEV2(config=config.audio_vae_config)
    model = voxcpm2.VoxCPM2Model(config, tokenizer, audio_vae, lora, "cpu").requires_grad_(False)
    # The stop head always fires, so each sentence has the library's minimum of 4 patches.
    model.stop_proj.weight.zero_()
    model.stop_proj.bias.fill_(1)
    model.stop_head.weight.zero_()[1] = 1
    for name, weight in audio_vae.named_parameters():  # so that the audio depends on the latents
        if name.endswith("bias"):
            weight.zero_()
        elif name.endswith("weight_g"):
            weight.fill_(0.8)
    return model, tokenizer


def save_model(directory, **model_sizes):
    model, tokenizer = make_model(**model_sizes)
    tokenizer.save_pretrained(directory)
    config = model.config.model_dump(exclude_none=True) | {"architecture": "voxcpm2"}
    (directory / "config.json").write_text(json.dumps(config))
    weights = {name: tensor for name, tensor in model.state_dict().items() if "audio_vae" not in name}
    save_file(weights, directory / "model.safetensors")
    save_file(model.audio_vae.state_dict(), directory / "audiovae.safetensors")
    return directory


def save_lora(directory, transform=dict, has_config=True):
    """Rank 4 and alpha 32, on the language models' q_proj and v_proj. `transform` edits the tensors."""
    lora_config = voxcpm2.LoRAConfig(enable_lm=True, r=4, alpha=32, target_modules_lm=["q_proj", "v_proj"])
    state_dict = make_model(lora=lora_config)[0].get_lora_state_dict()
    directory.mkdir(parents=True, exist_ok=True)
    tensors = transform({name: 0.2 * torch.randn_like(tensor) for name, tensor in state_dict.items()})
    save_file(tensors, directory / "lora_weights.safetensors")
    if has_config:
        (directory / "lora_config.json").write_text(json.dumps({"lora_config": lora_config.model_dump()}))
    return lora_config
