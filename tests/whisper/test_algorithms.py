"""The numerical parts of the ONNX backend, against brute-force references."""

from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from gateway.engines.onnx_graph import quantize_weight
from gateway.engines.whisper.alignment import apply_median_filter, find_token_positions
from gateway.engines.whisper.beam_search import compute_log_softmax, search_beams
from gateway.engines.whisper.padding import WINDOW_POSITIONS, sample_positions

deterministic = settings(derandomize=True, max_examples=40, deadline=None)
seeds = st.integers(0, 2**32 - 1)


@deterministic
@given(st.integers(1, WINDOW_POSITIONS), st.integers(1, 40))
def test_sample_has_all_audio_and_its_weights_sum_to_the_window(audio_positions, stride):
    sample = sample_positions(audio_positions, stride)
    assert np.exp(sample.log_weights).sum() == pytest.approx(WINDOW_POSITIONS, rel=1e-4)
    assert (np.diff(sample.positions) > 0).all()
    assert sample.positions[-1] == WINDOW_POSITIONS - 1
    assert sample.positions[:audio_positions].tolist() == list(range(audio_positions))
    assert not sample.log_weights[:audio_positions].any()
    assert stride > 1 or len(sample.positions) == WINDOW_POSITIONS


@deterministic
@given(seeds)
def test_quantized_weight_pairs_cannot_saturate_16_bits(seed):
    weight = np.random.default_rng(seed).standard_t(3, (16, 64)).astype(np.float32)
    weight[0], weight[1] = 0, 1
    levels, scales = quantize_weight(weight)
    pairs = levels.astype(int).reshape(16, -1, 2)
    assert 255 * max(pairs.clip(min=0).sum(2).max(), -pairs.clip(max=0).sum(2).min()) <= 32767
    assert (np.abs(levels * scales[:, None] - weight) <= 0.501 * scales[:, None]).all()


@deterministic
@given(seeds, st.integers(1, 30))
def test_median_filter_matches_numpy(seed, length):
    values = np.random.default_rng(seed).random((3, length), np.float32)
    windows = sliding_window_view(np.pad(values, [(0, 0), (3, 3)], "reflect"), 7, axis=-1)
    np.testing.assert_array_equal(apply_median_filter(values), np.median(windows, -1))


@deterministic
@given(seeds)
def test_alignment_finds_synthetic_token_boundaries(seed):
    rng = np.random.default_rng(seed)
    durations = rng.integers(8, 30, 6)
    token_at_position = np.repeat(np.arange(6), durations)
    attention = (np.arange(6)[:, None] == token_at_position) + 0.1 * rng.random((3, 6, durations.sum()))
    expected = np.cumsum(durations) - durations
    assert find_token_positions(attention.astype(np.float32), 0) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(("token_count", "position_count"), list(combinations_with_replacement((1, 2, 9), 2)))
def test_alignment_is_monotonic_with_more_tokens_than_positions(token_count, position_count):
    for shape in ((2, token_count, position_count), (2, position_count, token_count)):
        positions = find_token_positions(np.random.default_rng(0).random(shape, np.float32), 0)
        assert positions == sorted(positions)
        assert positions[0] == 0
        assert positions[-1] < shape[2]


@deterministic
@given(seeds)
def test_beam_search_masks_the_shared_kv_cache_and_finds_the_best_sequence(seed):
    """The model's logits depend on the whole sequence, which it can read only from the shared cache."""
    end_token, length, cache = 3, 3, [None]

    def compute_logits(sequence):
        if len(sequence) == length:
            return np.array([-np.inf] * 3 + [0], np.float32)
        logits = np.random.default_rng([seed, len(sequence), *sequence]).random(3)
        return np.array([*logits, -np.inf], np.float32)

    def step(tokens, positions, retained, visible):
        cache[:] = [cache[index] for index in retained] + tokens.tolist()
        sequences = [[cache[index] for index in np.flatnonzero(row)][1:] for row in visible]
        assert positions.tolist() == [len(sequence) for sequence in sequences]
        return np.stack([compute_logits(sequence) for sequence in sequences])

    def compute_score(sequence):
        return sum(compute_log_softmax(compute_logits(sequence[:i]))[sequence[i]] for i in range(length))

    options = {"end_token": end_token, "beam_size": 27, "max_tokens": 9, "repetition_penalty": 1}
    tokens, logprobs = search_beams(compute_logits([])[None], 1, step, **options)
    assert sum(logprobs) == pytest.approx(max(map(compute_score, product(range(3), repeat=length))), abs=1e-4)
    expected = [compute_log_softmax(compute_logits(tokens[:i]))[tokens[i]] for i in range(length)]
    assert logprobs == pytest.approx([*expected, 0], abs=1e-4)
