"""Parakeet's architecture at a tiny size, with seeded random weights."""

import string

import torch
from tokenizers import Tokenizer, models
from transformers import ParakeetForTDT, ParakeetTDTConfig

PIECES = [
    "<unk>",
    "▁",
    *string.ascii_lowercase,
    *(f"▁{letter}" for letter in string.ascii_lowercase),
    "<blank>",
]


_ENCODER_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "subsampling_conv_channels": 8,
}


def save_model(
    directory, *, has_biases=False, encoder_sizes=_ENCODER_SIZES, predictor_width=16, vocabulary_size=None
):
    torch.manual_seed(1)
    filler_count = vocabulary_size - len(PIECES) if vocabulary_size else 0
    pieces = [*PIECES[:-1], *(f"▁word{index}" for index in range(filler_count)), PIECES[-1]]
    encoder_config = encoder_sizes | {"num_mel_bins": 128}
    encoder_config |= dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), has_biases)
    blank = len(pieces) - 1
    config = ParakeetTDTConfig(
        encoder_config=encoder_config,
        vocab_size=len(pieces),
        blank_token_id=blank,
        decoder_hidden_size=predictor_width,
    )
    model = ParakeetForTDT(config).eval()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point():
                is_gain = tensor.ndim == 1 and name.endswith("weight")
                tensor.normal_(float(is_gain), 0.1 if tensor.ndim == 1 else tensor[0].numel() ** -0.5)
        # Centered and amplified, so that the tokens vary with the audio.
        frames = model.get_audio_features(torch.randn(1, 400, 128)).pooler_output[0]
        model.encoder_projector.bias -= frames.mean(0)
        for parameter in model.encoder_projector.parameters():
            parameter /= frames.std(0).mean()
        model.decoder.embedding.weight *= 8
        model.joint.head.bias[blank] += 1  # so that blanks and tokens alternate
        model.joint.head.bias[len(pieces)] -= 10  # Transformers does not limit the tokens of duration 0
    model.generation_config.decoder_start_token_id = blank
    model.generation_config.suppress_tokens = list(range(len(pieces), len(pieces) + len(config.durations)))
    model.save_pretrained(directory)
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.save(str(directory / "tokenizer.json"))
    return model
