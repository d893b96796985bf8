"""Greedy transducer decoding for a batch, with a script constraint and phrase boosting.

Boosting is a beam search that branches only into phrases. A branch survives only if it spells a whole
phrase and then scores higher, with its bonus, than the greedy path. So it changes no other word.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gateway.engines.parakeet.backend import Backend, JointOutput
from gateway.engines.parakeet.boosting import PhraseSet
from gateway.engines.parakeet.checkpoint import Checkpoint
from gateway.engines.parakeet.vocabulary import Vocabulary

_BEAM_SIZE = 8
_BEAM_MARGIN = 12.0  # in log-probability, from the best hypothesis
_MAX_BRANCH_COST = 12.0  # in log-probability, from the greedy token
_BONUS_PER_CHARACTER = 1.0
_FREE_CHARACTERS = 2
_MAX_BONUS = 12.0
_NO_BIAS = np.zeros(1, np.float32)


@dataclass(frozen=True, slots=True)
class Emission:
    token: int
    frame_index: int
    duration: int  # in frames
    logprob: float


@dataclass(slots=True)
class DecodeRequest[Vector]:
    frames: Sequence[Vector]
    script: str | None = None
    phrases: PhraseSet | None = None


@dataclass(slots=True)
class _Hypothesis[Vector]:
    state: Vector
    emissions: tuple[Emission, ...] = ()
    frame_index: int = 0
    symbol_count: int = 0  # emitted at this frame
    score: float = 0.0  # includes the bonus of completed phrases
    match: str = ""  # the latest text, if it is the prefix of a phrase
    is_tentative: bool = False  # it left the greedy path for `match`, which is not complete yet
    pending_token: int | None = None  # that `state` does not include yet

    @property
    def optimistic_score(self) -> float:
        return self.score + _compute_bonus(self.match)


def _compute_bonus(match: str) -> float:
    """Short phrases get little, because they resemble common words."""
    return min(_BONUS_PER_CHARACTER * max(len(match) - 1 - _FREE_CHARACTERS, 0), _MAX_BONUS)


class Decoder[Vector]:
    def __init__(self, backend: Backend[Vector], checkpoint: Checkpoint, vocabulary: Vocabulary) -> None:
        self._backend, self._checkpoint, self._vocabulary = backend, checkpoint, vocabulary
        self._blank = checkpoint.blank_token
        self._token_scripts = np.array([script or "" for script in vocabulary.scripts])
        self._lowercase_texts = [text.lower() for text in vocabulary.texts]
        (self._initial_state,) = backend.advance_predictor([backend.zero_state], [self._blank])

    def decode_batch(self, requests: list[DecodeRequest[Vector]]) -> list[tuple[Emission, ...]]:
        beams = [[_Hypothesis(self._initial_state)] for _ in requests]
        while active := list(self._iter_active_hypotheses(requests, beams)):
            self._advance_predictors([hypothesis for _, hypothesis in active])
            output = self._run_joint([(requests[index], hypothesis) for index, hypothesis in active])
            rows = zip(
                output.tokens.tolist(),
                output.logprobs.tolist(),
                output.duration_indices.tolist(),
                strict=True,
            )
            for (index, hypothesis), (tokens, logprobs, duration_index) in zip(active, rows, strict=True):
                successors = self._expand_hypothesis(
                    requests[index], hypothesis, tokens, logprobs, self._checkpoint.durations[duration_index]
                )
                beams[index] = [*(other for other in beams[index] if other is not hypothesis), *successors]
            beams = [_prune_beam(beam) if len(beam) > 1 else beam for beam in beams]
        return [_select_best(beam, request.phrases) for beam, request in zip(beams, requests, strict=True)]

    def _iter_active_hypotheses(
        self, requests: list[DecodeRequest[Vector]], beams: list[list[_Hypothesis[Vector]]]
    ) -> Iterator[tuple[int, _Hypothesis[Vector]]]:
        """Yield each beam's earliest hypotheses, so that scores are compared over about the same audio."""
        for index, beam in enumerate(beams):
            if (frame_index := min(hypothesis.frame_index for hypothesis in beam)) < len(
                requests[index].frames
            ):
                yield from (
                    (index, hypothesis) for hypothesis in beam if hypothesis.frame_index == frame_index
                )

    def _run_joint(self, items: list[tuple[DecodeRequest[Vector], _Hypothesis[Vector]]]) -> JointOutput:
        """Letters of another script are replaced only by letters, since a blank would drop the speech."""
        frames = [request.frames[hypothesis.frame_index] for request, hypothesis in items]
        states = [hypothesis.state for _, hypothesis in items]
        output = self._backend.run_joint(frames, states, _NO_BIAS)
        for row, ((request, hypothesis), token) in enumerate(
            zip(items, output.tokens[:, 0].tolist(), strict=True)
        ):
            script = request.script or self._get_word_script(hypothesis, token)
            if script and self._vocabulary.scripts[token] not in (None, script):
                bias = np.where(self._token_scripts == script, 0, -np.inf).astype(np.float32)
                masked = self._backend.run_joint([frames[row]], [states[row]], bias)
                output.tokens[row], output.logprobs[row] = masked.tokens[0], masked.logprobs[0]
        return output

    def _get_word_script(self, hypothesis: _Hypothesis[Vector], token: int) -> str | None:
        """Return the script of the letters that `token` would continue. No word mixes two."""
        is_continuation = hypothesis.emissions and not self._vocabulary.texts[token].startswith(" ")
        return self._vocabulary.scripts[hypothesis.emissions[-1].token] if is_continuation else None

    def _advance_predictors(self, hypotheses: list[_Hypothesis[Vector]]) -> None:
        if stale := [(item, item.pending_token) for item in hypotheses if item.pending_token is not None]:
            states = self._backend.advance_predictor(
                [item.state for item, _ in stale], [token for _, token in stale]
            )
            for (hypothesis, _), state in zip(stale, states, strict=True):
                hypothesis.state, hypothesis.pending_token = state, None

    def _expand_hypothesis(
        self,
        request: DecodeRequest[Vector],
        hypothesis: _Hypothesis[Vector],
        tokens: list[int],
        logprobs: list[float],
        duration: int,
    ) -> Iterator[_Hypothesis[Vector]]:
        candidates = zip(tokens, logprobs, strict=True)
        token, logprob = next(candidates)
        if successor := self._append_token(
            hypothesis, token, logprob, duration, request.phrases, is_greedy=True
        ):
            yield successor
        # A phrase never starts where the model hears nothing.
        if request.phrases and (token != self._blank or hypothesis.is_tentative):
            for other_token, other_logprob in candidates:
                if other_logprob < logprob - _MAX_BRANCH_COST:
                    break
                if successor := self._append_token(
                    hypothesis, other_token, other_logprob, duration, request.phrases, is_greedy=False
                ):
                    yield successor

    def _append_token(
        self,
        hypothesis: _Hypothesis[Vector],
        token: int,
        logprob: float,
        duration: int,
        phrases: PhraseSet | None,
        *,
        is_greedy: bool,
    ) -> _Hypothesis[Vector] | None:
        """Return None if the result would have left the greedy path for anything but a phrase."""
        score, match, is_tentative = hypothesis.score + logprob, hypothesis.match, hypothesis.is_tentative
        if token == self._blank:
            if not is_greedy:
                return None
            return replace(
                hypothesis, frame_index=hypothesis.frame_index + max(duration, 1), symbol_count=0, score=score
            )
        if phrases:
            text = self._lowercase_texts[token]
            if text and match and phrases.has_prefix(match + text):
                match += text
            else:
                if match in phrases and not text[:1].isalnum():
                    score += _compute_bonus(match)
                elif is_tentative:
                    return None
                match, is_tentative = text if text.startswith(" ") and phrases.has_prefix(text) else "", False
            if not (is_greedy or match):
                return None
        symbol_count = hypothesis.symbol_count + 1
        advance = duration or int(symbol_count >= self._checkpoint.max_symbols_per_frame)
        return _Hypothesis(
            hypothesis.state,
            (*hypothesis.emissions, Emission(token, hypothesis.frame_index, duration, logprob)),
            hypothesis.frame_index + advance,
            0 if advance else symbol_count,
            score,
            match,
            is_tentative or not is_greedy,
            token,
        )


def _prune_beam[Vector](beam: list[_Hypothesis[Vector]]) -> list[_Hypothesis[Vector]]:
    """Always keep the best hypothesis that is not tentative, since a tentative one may be dropped."""
    beam.sort(key=lambda hypothesis: -hypothesis.optimistic_score)
    best_settled = next(hypothesis for hypothesis in beam if not hypothesis.is_tentative)
    distinct: dict[object, _Hypothesis[Vector]] = {}
    for hypothesis in beam:
        if hypothesis.optimistic_score > best_settled.optimistic_score - _BEAM_MARGIN:
            last_tokens = tuple(emission.token for emission in hypothesis.emissions[-2:])
            key = hypothesis.frame_index, last_tokens, hypothesis.match, hypothesis.is_tentative
            distinct.setdefault(key, hypothesis)
    return [best_settled, *(item for item in distinct.values() if item is not best_settled)][:_BEAM_SIZE]


def _select_best[Vector](beam: list[_Hypothesis[Vector]], phrases: PhraseSet | None) -> tuple[Emission, ...]:
    def get_final_score(hypothesis: _Hypothesis[Vector]) -> float:
        if phrases and hypothesis.match in phrases:
            return hypothesis.optimistic_score
        return float("-inf") if hypothesis.is_tentative else hypothesis.score

    return max(beam, key=get_final_score).emissions
