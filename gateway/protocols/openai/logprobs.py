"""OpenAI's `logprobs`, from word confidences. Each word is one token."""

import math

from pydantic import BaseModel

from gateway.streams import Word

_MIN_CONFIDENCE = 1e-9  # JSON cannot represent log(0)


class Logprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


def build_logprobs(text: str, words: list[Word]) -> list[Logprob]:
    """A token includes the space before its word in `text`. Words without confidence are omitted."""
    logprobs, start = [], 0
    for word in words:
        token = word.text
        if (index := text.find(token, start)) >= 0:
            token, start = text[start : index + len(token)], index + len(token)
        if word.confidence is not None:
            logprob = math.log(max(word.confidence, _MIN_CONFIDENCE))
            logprobs.append(Logprob(token=token, logprob=logprob, bytes=list(token.encode())))
    return logprobs
