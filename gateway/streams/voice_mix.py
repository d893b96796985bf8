"""The syntax of a voice mix: `af_bella(2)+af_sky`, as in Kokoro-FastAPI."""

import re

from gateway.errors import BadInput

_MAX_TERM_COUNT = 16
_TERM = re.compile(r"([+-])(\w+)(?:\((\d{1,6}(?:\.\d{0,9})?|\.\d{1,9})\))?")


def parse_voice_mix(mix: str) -> list[tuple[str, float]] | None:
    """Return each name and its weight. The absolute weights sum to 1. None: `mix` is not a mix."""
    text = "+" + mix.replace(" ", "")
    terms = _TERM.findall(text)
    if _TERM.sub("", text) or (len(terms) == 1 and not terms[0][2]):
        return None
    weights = [float(sign + (weight or "1")) for sign, _, weight in terms]
    if len(terms) > _MAX_TERM_COUNT or not all(weights):
        raise BadInput(
            f"voice: a mix has at most {_MAX_TERM_COUNT} voices, each with a weight above 0", "voice"
        )
    total_weight = sum(map(abs, weights))
    return [(name, weight / total_weight) for (_, name, _), weight in zip(terms, weights, strict=True)]
