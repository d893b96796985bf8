"""Runs the stages of the front end on each segment of one stream."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gateway.streams import Pause, Phrase
from gateway.text.breaks import Break
from gateway.text.frontend.alignment import group_words
from gateway.text.frontend.language_tracker import LanguageTracker
from gateway.text.frontend.pronunciations import Pronunciations
from gateway.text.frontend.segmenter import LineBreak, Segment, Segmenter
from gateway.text.frontend.tags import TaggedText, interpret_inline_tags, split_at_boundary_tags
from gateway.text.frontend.verbalizer import verbalize_phrase
from gateway.text.normalise.formulas import verbalize_formulas
from gateway.text.normalise.lexicon import LATIN_SCRIPT_LANGUAGES, find_lexicon
from gateway.text.normalise.markup import add_final_period, strip_line

_LINE_PAUSE_SECONDS, _PARAGRAPH_PAUSE_SECONDS = 0.3, 0.75
_CONTEXT_CHARACTERS = 64
# Control characters, invisible formatting, unpaired surrogates and this package's placeholders.
_IGNORED_CHARACTER = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u2060\ufeff\ud800-\udfff\U000f0000-\U000f1000]"
)


@dataclass(frozen=True, slots=True)
class FrontEndOptions:
    language: str | None = None  # of the request; it applies to the whole text
    voice_language: str | None = None  # applies where the text is not clearly in another language
    normalize: bool = True  # otherwise only break tags, line breaks and `pronunciations` are interpreted
    pronunciations: Pronunciations = field(default_factory=lambda: Pronunciations({}))
    uses_phonemes: bool = False  # see `Capabilities.phonemes`
    keeps_sound_tags: bool = False  # see `Capabilities.sound_tags`


class TextFrontEnd:
    """Any chunking of a text gives the same output. Raises `BadInput` for a script that the voice lacks."""

    def __init__(self, options: FrontEndOptions) -> None:
        self._options = options
        self._languages = LanguageTracker(options.language, options.voice_language, options.uses_phonemes)
        lexicon = find_lexicon(options.language or options.voice_language or "")
        lexicons = (
            [lexicon] if lexicon and not lexicon.is_indic else map(find_lexicon, LATIN_SCRIPT_LANGUAGES)
        )
        self._segmenter = Segmenter(list(filter(None, lexicons)))
        self._context = ""
        # The layout's pause before the next phrase. None at the start, and after an explicit break.
        self._pause_seconds: float | None = None

    def add_text(self, text: str) -> list[Phrase | Pause]:
        return list(self._process_segments(self._segmenter.add_text(_IGNORED_CHARACTER.sub("", text))))

    def flush(self, keeps_last_token: bool = False) -> list[Phrase | Pause]:
        return list(self._process_segments(self._segmenter.flush(keeps_last_token)))

    def _process_segments(self, segments: Iterable[Segment | LineBreak]) -> Iterator[Phrase | Pause]:
        options = self._options
        for segment in segments:
            if isinstance(segment, LineBreak):
                self._add_line_break(segment)
                continue
            parts = list(
                split_at_boundary_tags(
                    segment.text, is_markup=options.normalize, keeps_sound_tags=options.keeps_sound_tags
                )
            )
            for part in parts:
                if isinstance(part, LineBreak):
                    self._add_line_break(part)
                elif isinstance(part, Break):
                    self._pause_seconds = None
                    yield from [Pause(part.seconds, str(part))] if part.seconds else ()
                elif part.strip():
                    yield from self._process_text(part, segment, part is parts[0], part is parts[-1])

    def _add_line_break(self, line_break: LineBreak) -> None:
        self._context = ""
        if self._pause_seconds is not None:
            seconds = _PARAGRAPH_PAUSE_SECONDS if line_break.is_paragraph else _LINE_PAUSE_SECONDS
            self._pause_seconds = max(self._pause_seconds, seconds)

    def _process_text(
        self, text: str, segment: Segment, is_first: bool, is_last: bool
    ) -> Iterator[Phrase | Pause]:
        options, text = self._options, text.strip()
        language = self._languages.detect_language(text)
        lexicon = find_lexicon(language) if options.normalize else None
        tagged = TaggedText(text, text, {})
        if options.normalize:
            tagged = interpret_inline_tags(text, lexicon, options.keeps_sound_tags)
        plain_text = unicodedata.normalize("NFC", tagged.source).strip()
        if options.normalize:
            plain_text = segment.prefix * is_first + plain_text + segment.suffix * is_last
            plain_text = verbalize_formulas(plain_text, lexicon) if lexicon else plain_text
            plain_text, _ = strip_line(plain_text, segment.is_line_start and is_first)
            if is_last and segment.ends_line:
                plain_text = add_final_period(plain_text)
            elif is_last and segment.is_open and plain_text[-1:].isalnum():
                plain_text += ","  # without it, the intonation falls as at the end of a sentence
        plain_text = self._languages.remove_unreadable_text(plain_text)
        words = verbalize_phrase(
            plain_text,
            self._context,
            lexicon,
            options.pronunciations,
            tagged.pronunciations,
            options.uses_phonemes,
        )
        self._context = f"{self._context}{plain_text} "[-_CONTEXT_CHARACTERS:]
        if not any(character.isalnum() for word, *_ in words for character in word):
            words = []
        if words:
            yield from [Pause(self._pause_seconds)] if self._pause_seconds else ()
            self._pause_seconds = 0.0
        if groups := group_words(tagged.typed, plain_text, words):
            yield Phrase(groups)
