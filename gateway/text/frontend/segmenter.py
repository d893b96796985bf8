"""Splits streamed text into segments that can be normalized and synthesized separately.

Each decision depends only on complete words, so the result does not depend on how the text is chunked. A
decision waits for the next word only where the current one is ambiguous.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gateway.text.boundaries import (
    CLAUSE_MARKS,
    CLOSING_MARKS,
    SENTENCE_MARKS,
    UNAMBIGUOUS_SENTENCE_MARKS,
    UNSPACED_MARKS,
)
from gateway.text.normalise.abbreviations import ends_sentence, may_continue_sentence
from gateway.text.normalise.lexicon import Lexicon

# A longer sentence is split, because a model's time and memory grow superlinearly with its input.
_MAX_SEGMENT_CHARACTERS = 250
_MAX_SPAN_CHARACTERS = 1000  # of a segment that ends inside a tag or a link
# Clauses are separate segments until this much text is buffered as audio, so that playback starts early.
_CLAUSE_PHASE_CHARACTERS = 80
_MIN_CLAUSE_CHARACTERS, _MIN_CONJUNCTION_CHARACTERS = 12, 40
# A line of this length without final punctuation was probably wrapped. So was a shorter one, from
# `_MIN_WRAPPED_CHARACTERS`, if the next line starts in lower case.
_WRAPPED_LINE_CHARACTERS, _MIN_WRAPPED_CHARACTERS = range(50, 101), 25

WORD = re.compile(
    rf"[^\s{UNSPACED_MARKS}]{{1,{_MAX_SEGMENT_CHARACTERS}}}+[{UNSPACED_MARKS}]{{0,8}}+[」』”）]?"
    rf"|[{UNSPACED_MARKS}]{{1,8}}"
)
_TOKEN = re.compile(rf"(?P<newline>\n)|(?P<space>[^\S\n]+)|{WORD.pattern}")
_OPENING_SYNTAX = re.compile(r"\A(?:<[^<>]*>|[\"'(\[«“‘*_~=¿¡])+|\A[^<>]*>")
_CLOSING_SYNTAX = re.compile(rf"(?:</\w{{1,12}}>|[{re.escape(CLOSING_MARKS)}*_~=]){{1,12}}\Z")
_BLOCK_MARKER = re.compile(r"[-*+•◦‣]|\d{1,3}[.)]|#{1,6}|[-*_=]{3,}|(?:\||```|~~~).*")
_SINGLE_LINE_MARKER = re.compile(r"#{1,6}|\|.*")
_PAUSE_TAG_END = re.compile(r"(?:<break\b[^<>]*>|</[ps]>|<br ?/?>)\Z")
_UNCLOSED_TAG = r"<[A-Za-z][\w:-]*+(?: +[\w:-]++(?:=(?:\"[^\"]*+\"?|'[^']*+'?))?+)*+\Z"
_UNCLOSED_SYNTAX = re.compile(
    rf"{_UNCLOSED_TAG}|<(sub|say-as|phoneme) (?!.*</\1>)|\[[^\]]{{0,120}}+\Z|\]\([^)]*+\Z"
    r"|\\\((?!.*\\\))|\\\[(?!.*\\\])|(?<![\w$])\$(?=[^\s\d$])[^$]{0,80}+\Z"
)
_EMPHASIS_OPENER = re.compile(r"(?<![\w*~=])(\*{1,3}+|_{1,3}+|~~|==)(?=[^\s*_=~])(?!.*\S\1)")
_ENDS_IN_NAME = re.compile(r" [A-Z][a-z]+,\Z")  # "Jr." or "Inc." may follow
# A day, which a year may follow, and an HTML entity.
_FALSE_CLAUSE_END = re.compile(r"(?:\d(?:st|nd|rd|th)?,|&#?\w{1,8};)\Z")


@dataclass(frozen=True, slots=True)
class Segment:
    text: str  # one line, as typed
    is_line_start: bool
    is_open: bool  # it ends inside a sentence
    ends_line: bool = False
    # The delimiters of an emphasis that is too long for one segment, which let each part be parsed.
    prefix: str = ""
    suffix: str = ""


@dataclass(frozen=True, slots=True)
class LineBreak:
    is_paragraph: bool


class Segmenter:
    def __init__(self, lexicons: Sequence[Lexicon]) -> None:
        """`lexicons` are those of the languages that the text may have."""
        self._lexicons = lexicons
        self._buffer = ""  # the last token, which the next piece may continue
        self._words: list[str] = []  # of the current segment, each with a leading space if it had one
        self._has_space = self._is_ssml = self._is_undecided = False
        self._is_line_start = True
        self._newline_count = self._line_length = self._emitted_length = 0
        self._line_marker = self._open_emphasis = ""

    def add_text(self, text: str) -> Iterator[Segment | LineBreak]:
        text, self._buffer = self._buffer + text, ""
        for token in _TOKEN.finditer(text):
            if token.lastgroup:
                self._has_space = True
                if token["newline"] and not self._is_ssml:
                    yield from self._add_newline()
            elif token.end() == len(text):
                self._buffer = token[0]
            else:
                yield from self._add_word(token[0])

    def flush(self, keeps_last_token: bool = False) -> Iterator[Segment | LineBreak]:
        """Emit the pending text. With `keeps_last_token`, a word that may be incomplete stays pending."""
        is_complete = self._buffer.endswith(SENTENCE_MARKS) and not self._buffer[-2:-1].isdigit()
        if self._buffer and (is_complete or not keeps_last_token):
            yield from self._add_word(self._buffer)
            self._buffer = ""
        yield from self._emit_segment()
        self._emitted_length = 0

    def _add_newline(self) -> Iterator[Segment]:
        self._newline_count += 1
        if self._words and not self._may_be_wrapped():
            yield from self._emit_segment(ends_line=True)

    def _may_be_wrapped(self) -> bool:
        if self._newline_count > 1:
            return False
        text = "".join(self._words)
        is_in_span = text.count("$$") % 2 or re.search(rf"{_UNCLOSED_TAG}|\\\[(?!.*\\\])", text)
        is_long = self._line_length >= _MIN_WRAPPED_CHARACTERS
        return bool(is_in_span) or (is_long and not _SINGLE_LINE_MARKER.fullmatch(self._line_marker))

    def _is_wrapped(self, next_word: str) -> bool:
        if not self._may_be_wrapped():
            return False
        if self._line_length < _MIN_WRAPPED_CHARACTERS:
            return True
        return not _BLOCK_MARKER.fullmatch(next_word) and (
            self._line_length in _WRAPPED_LINE_CHARACTERS or next_word[0].islower()
        )

    def _add_word(self, word: str) -> Iterator[Segment | LineBreak]:
        if self._newline_count:
            is_wrapped = self._is_wrapped(word)
            if not is_wrapped:
                yield from self._emit_segment(ends_line=True)
                yield LineBreak(is_paragraph=self._newline_count > 1)
                self._is_line_start, self._open_emphasis = True, ""
            self._newline_count = self._line_length = 0
            if is_wrapped and word == ">" == self._line_marker:  # a block quote continues
                return
        if self._is_undecided and self._is_boundary_before(word):
            yield from self._emit_segment()
        elif self._is_conjunction_boundary(word):
            yield from self._emit_segment(is_open=True)
        if self._is_line_start and not self._words:
            self._line_marker = word
        self._is_undecided = False
        self._is_ssml = (self._is_ssml or "<speak" in word) and "</speak>" not in word
        self._words.append(" " + word if self._has_space else word)
        self._line_length += len(word) + 1
        self._has_space = False
        yield from self._check_boundary(word)

    def _check_boundary(self, word: str) -> Iterator[Segment]:
        text = "".join(self._words).lstrip()
        core = _CLOSING_SYNTAX.sub("", word)
        is_clause_end = (
            core.endswith(CLAUSE_MARKS)
            and self._emitted_length < _CLAUSE_PHASE_CHARACTERS
            and len(text) >= max(_MIN_CLAUSE_CHARACTERS, self._emitted_length)
            and not _FALSE_CLAUSE_END.search(core)
        )
        is_pause = word[-1] == ">" and _PAUSE_TAG_END.search(text)
        if (is_clause_end or is_pause or core.endswith(SENTENCE_MARKS)) and not self._is_in_span(text):
            if is_clause_end and _ENDS_IN_NAME.search(text):
                self._is_undecided = True
            elif is_clause_end or is_pause or core.endswith(UNAMBIGUOUS_SENTENCE_MARKS):
                yield from self._emit_segment(is_open=is_clause_end)
            elif self._is_ambiguous(_OPENING_SYNTAX.sub("", core)):
                self._is_undecided = True
            elif not (len(self._words) == 1 and core[:-1].isdigit()):  # the number of a list item
                yield from self._emit_segment()
        is_too_long = self._words and len(text) > _MAX_SEGMENT_CHARACTERS
        if is_too_long and (len(text) > _MAX_SPAN_CHARACTERS or not _UNCLOSED_SYNTAX.search(text)):
            yield from self._split_long_segment()

    def _is_in_span(self, text: str) -> bool:
        text = self._open_emphasis + text
        has_open_delimiter = text.replace("```", "").count("`") % 2 or text.count("$$") % 2
        is_table_row = self._line_marker.startswith("|")
        return bool(
            has_open_delimiter
            or is_table_row
            or _UNCLOSED_SYNTAX.search(text)
            or _EMPHASIS_OPENER.search(text)
        )

    def _is_ambiguous(self, word: str) -> bool:
        previous_word = self._words[-2].strip().lower() if len(self._words) > 1 else ""
        is_day = word[:-1].isdigit() and len(word) <= len("999.") and bool(previous_word)
        return any(
            may_continue_sentence(word, lexicon) or (is_day and lexicon.ordinal_endings)
            for lexicon in self._lexicons
        )

    def _is_boundary_before(self, next_word: str) -> bool:
        previous_word = self._words[-2].strip() if len(self._words) > 1 else ""
        word = _OPENING_SYNTAX.sub("", _CLOSING_SYNTAX.sub("", self._words[-1].strip()))
        if word.endswith(","):
            return not any(next_word.rstrip(",") in lexicon.name_suffixes for lexicon in self._lexicons)
        if word[:-1].isdigit():  # a German ordinal follows an article, or precedes a month
            return not any(
                previous_word.lower() in lexicon.ordinal_endings or lexicon.is_month_name(next_word)
                for lexicon in self._lexicons
                if lexicon.ordinal_endings
            )
        lexicons = [lexicon for lexicon in self._lexicons if may_continue_sentence(word, lexicon)]
        is_prefix = any(word in lexicon.number_prefixes for lexicon in lexicons) and next_word[0].isdigit()
        return not is_prefix and any(
            ends_sentence(previous_word, word, next_word, lexicon) for lexicon in lexicons
        )

    def _is_conjunction_boundary(self, word: str) -> bool:
        if self._emitted_length or not any(word in lexicon.conjunctions for lexicon in self._lexicons):
            return False
        text = "".join(self._words)
        return len(text) >= _MIN_CONJUNCTION_CHARACTERS and not self._is_in_span(text)

    def _split_long_segment(self) -> Iterator[Segment]:
        """Split after the last sentence or clause mark in the last two thirds, or else after all words."""
        count = len(self._words)
        ends = (
            index
            for marks in (SENTENCE_MARKS, CLAUSE_MARKS)
            for index in range(count, count // 3, -1)
            if self._words[index - 1].endswith(marks)
            and not self._is_ambiguous(self._words[index - 1].strip())
            and not _UNCLOSED_SYNTAX.search("".join(self._words[:index]))
        )
        end = next(ends, count)
        self._words, remaining_words = self._words[:end], self._words[end:]
        opener = _EMPHASIS_OPENER.search(self._open_emphasis + "".join(self._words).lstrip())
        yield from self._emit_segment(is_open=True, suffix=opener[1] if opener else "")
        self._words = remaining_words

    def _emit_segment(
        self, *, is_open: bool = False, ends_line: bool = False, suffix: str = ""
    ) -> Iterator[Segment]:
        if self._words:
            text = "".join(self._words).lstrip()
            segment = Segment(text, self._is_line_start, is_open, ends_line, self._open_emphasis, suffix)
            self._words, self._open_emphasis = [], suffix
            self._is_line_start = self._is_undecided = False
            self._emitted_length += len(text)
            yield segment
