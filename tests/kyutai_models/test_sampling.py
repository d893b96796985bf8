import pytest
import torch

from gateway.engines.kyutai.sampling import SamplingState, sample_tokens
from gateway.streams import SamplingParams

LOGITS = torch.tensor([0.0, 2.0, 1.0, -1.0])


@pytest.mark.parametrize(("temperature", "top_k"), [(1.0, None), (0.5, None), (2.0, 2), (1.0, 99)])
def test_tokens_follow_softmax_distribution(temperature, top_k):
    states = [
        SamplingState(SamplingParams(), temperature=temperature, top_k=top_k, seed=seed)
        for seed in range(4000)
    ]
    states.append(SamplingState(SamplingParams(temperature=0), temperature=1, top_k=top_k, seed=0))
    *tokens, greedy_token = sample_tokens(LOGITS.expand(len(states), -1), states).tolist()
    top_k_logits = LOGITS.masked_fill(LOGITS.lt(1), -torch.inf) if top_k == 2 else LOGITS
    frequencies = [tokens.count(token) / len(tokens) for token in range(4)]
    assert frequencies == pytest.approx((top_k_logits / temperature).softmax(0).tolist(), abs=0.025)
    assert greedy_token == 1
