"""Decides the language in which each segment of a stream is normalized."""

import re

from gateway.errors import BadInput
from gateway.text.language import UNDETERMINED, get_language_name, get_primary_subtag
from gateway.text.language_detection import (
    count_letters_by_script,
    detect_text_language,
    get_character_script,
    get_language_script,
    name_script_language,
)

_NEEDS_LANGUAGE = re.compile(r"[\d&@$\\]|[A-Z]{2}|\w\.\s*\w|<s")
_NON_LATIN_WORD = re.compile(r"[\u0370-\U000effff]+")


class LanguageTracker:
    def __init__(self, language: str | None, voice_language: str | None, is_single_script: bool) -> None:
        """A voice with `is_single_script` reads only Latin letters and the script of its language."""
        self._forced_language, self._language = language, language or voice_language
        self._voice_language = self._language if is_single_script else None
        self._history = ""  # recent text that was not needed for a decision
        self._readable_count = self._unreadable_count = 0

    def detect_language(self, text: str) -> str:
        """Return the language of the next segment. Without evidence, it is that of the previous one."""
        if not self._forced_language:
            if _NEEDS_LANGUAGE.search(text):
                history, self._history = self._history, ""
                self._language = (
                    detect_text_language(text, self._language)
                    or (history and detect_text_language(f"{history} {text}", self._language))
                    or self._language
                )
            else:
                self._history = f"{self._history} {text}"[-200:]
        return self._language or UNDETERMINED

    def remove_unreadable_text(self, text: str) -> str:
        """Drop the words in a script that the voice lacks. Raise `BadInput` once they are the majority."""
        if not self._voice_language:
            return text
        readable_scripts = {None, "Latn", get_language_script(self._voice_language)}
        counts = count_letters_by_script(text)
        unreadable_scripts = [script for script, _ in counts.most_common() if script not in readable_scripts]
        unreadable_count = sum(counts[script] for script in unreadable_scripts)
        self._unreadable_count += unreadable_count
        self._readable_count += counts.total() - unreadable_count
        if not unreadable_count:
            return text
        if self._unreadable_count > self._readable_count:
            voice_language = get_language_name(get_primary_subtag(self._voice_language)).title()
            raise BadInput(
                f"the text is in {name_script_language(unreadable_scripts[0])}, and the voice speaks "
                f"{voice_language}; select a voice for the text's language",
                "language",
            )
        return _NON_LATIN_WORD.sub(
            lambda word: "".join(c if get_character_script(c) in readable_scripts else " " for c in word[0]),
            text,
        )
