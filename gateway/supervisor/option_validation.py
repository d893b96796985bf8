"""Validates a stream's options against the engine's capabilities, before it takes a slot."""

from dataclasses import replace

from gateway.errors import BadInput
from gateway.streams import Capabilities, StreamOptions
from gateway.text.language import get_language_code, is_auto_language, match_language

_MAX_LANGUAGE_CANDIDATES = 256
_MAX_KEYWORD_COUNT = 1000
_MAX_KEYWORD_CHARACTERS = 200


def resolve_options(options: StreamOptions, capabilities: Capabilities) -> StreamOptions:
    """Return `options` with languages as the engine's codes. Raise `BadInput` for an unsupported option."""
    language, candidates = _resolve_languages(options, capabilities)
    if options.translate and not capabilities.translation:
        raise BadInput("this model cannot translate", "model")
    _validate_keywords(options.keywords)
    return replace(options, language=language, languages=candidates)


def _validate_keywords(keywords: tuple[str, ...]) -> None:
    if len(keywords) > _MAX_KEYWORD_COUNT:
        raise BadInput(
            f"keywords: has {len(keywords)} entries; the limit is {_MAX_KEYWORD_COUNT}", "keywords"
        )
    for index, keyword in enumerate(keywords):
        if len(keyword) > _MAX_KEYWORD_CHARACTERS:
            raise BadInput(
                f"keywords: entry {index} has {len(keyword)} characters; "
                f"the limit is {_MAX_KEYWORD_CHARACTERS}",
                "keywords",
            )


def _resolve_languages(
    options: StreamOptions, capabilities: Capabilities
) -> tuple[str | None, tuple[str, ...]]:
    """Return a forced language or several candidates, never both. `options.language` takes precedence."""
    supported = capabilities.languages
    if options.language and not is_auto_language(options.language):
        return _resolve_language(options.language, supported, "language"), ()
    requested = list(dict.fromkeys(filter(str.strip, options.languages)))
    if len(requested) > _MAX_LANGUAGE_CANDIDATES:
        raise BadInput(f"languages: has more than {_MAX_LANGUAGE_CANDIDATES} entries", "languages")
    if not requested or any(map(is_auto_language, requested)):
        return None, ()
    if supported and {match_language(value, supported) for value in requested} >= set(supported):
        requested = list(supported)  # the list excludes no language that the model can produce
        if len(supported) > 1:
            return None, supported if capabilities.language_candidates else ()
    candidates = tuple(dict.fromkeys(_resolve_language(value, supported, "languages") for value in requested))
    if len(candidates) == 1:
        return candidates[0], ()
    if not capabilities.language_candidates:
        raise BadInput(
            f"languages: this model cannot limit detection to {', '.join(candidates)[:200]}; "
            "send one language, or none",
            "languages",
        )
    return None, candidates


def _resolve_language(value: str, supported: tuple[str, ...] | None, param: str) -> str:
    if supported is None:
        return get_language_code(value)
    if code := match_language(value, supported):
        return code
    raise BadInput(f"language {value[:40]!r} is not supported; this model has: {', '.join(supported)}", param)
