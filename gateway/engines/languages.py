"""Validates a module's `language` key against the languages of its model."""

from gateway.errors import SetupError
from gateway.text.language import get_language_code, is_auto_language, match_language


def resolve_default_language(configured: str | None, supported: tuple[str, ...] | None) -> str | None:
    """Return the code in `supported` for `configured`, or None to detect the language.

    `supported=None` accepts any language.
    """
    if configured is None or is_auto_language(configured):
        return None
    if supported is None:
        return get_language_code(configured)
    if code := match_language(configured, supported):
        return code
    raise SetupError(f"language: {configured!r} is not one of {', '.join(supported)}")
