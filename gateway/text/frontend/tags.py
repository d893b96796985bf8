"""Interprets the tags in a segment: SSML, HTML, and the sound tags of language models and other engines."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from gateway.text.breaks import MAX_BREAK_SECONDS, Break
from gateway.text.frontend.pronunciations import Pronunciation
from gateway.text.frontend.segmenter import LineBreak
from gateway.text.normalise import number_words
from gateway.text.normalise.codes import spell_characters
from gateway.text.normalise.lexicon import Lexicon
from gateway.text.normalise.scanner import verbalize_text

PLACEHOLDERS = range(0xF0000, 0xF1000)  # private use code points, which markdown leaves unchanged

_STRENGTH_SECONDS = {"none": 0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.8, "x-strong": 1.2}
_ATTRIBUTES = r"""(?:\s+[\w:-]++(?:\s*=\s*(?:"[^"]*+"|'[^']*+'|[^\s"'<>/]++))?+)*+\s*+"""
_ATTRIBUTE = re.compile(r"""([\w:-]+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/>]+))""")
_DURATION = re.compile(r"(\d{1,9}\.?\d*|\.\d+) ?(ms|s)")
_BREAK_TAG = re.compile(rf"<break\b(?P<attributes>{_ATTRIBUTES})/?>(?:</break>)?")
_BOUNDARY_TAG = re.compile(
    rf"{_BREAK_TAG.pattern}|(?P<paragraph></?p>)|(?P<line><br ?/?>|</li>|</h\d>|</div>)|</s>"
    rf"|(?P<pause>\[(?i:pause)[: ] ?{_DURATION.pattern}\])"
)
_SOUNDS = (
    r"(?:laugh|chuckl|giggl|sigh|cough|gasp|groan|sniff|sob|whisper|shout|yawn|breath|inhal|exhal|applau"
    r"|scream|snort|gulp|paus|sneez|cr[iy](?=ing|es|\b))(?:e|es|ed|ing|s|ter|se)?"
    r"|clears? throat|music|silence|inaudible"
)
_MARKUP_NAMES = (
    "speak|voice|prosody|emphasis|lang|audio|mark|s|w|desc|lexicon|lookup|token|sub|say-as|phoneme"
    "|a|div|span|ul|ol|li|h[1-6]|small|sup|blockquote"
)
_INLINE_TAG = re.compile(
    rf"<(?P<element>sub|say-as|phoneme)(?P<attributes>{_ATTRIBUTES})>(?P<content>[^<>]*)</(?P=element)>"
    r"|\[(?P<label>[^\[\]]{1,100})\]\(/(?P<phonemes>(?=[^/]*[^\x00-\x7f])[^/()]{1,200})/\)"
    rf"|(?P<markup></(?:{_MARKUP_NAMES})>|<(?:{_MARKUP_NAMES})(?=\s*/?>|\s+[\w:-]+\s*=){_ATTRIBUTES}/?>"
    rf"|</?(?:amazon|mstts|google):[\w-]+{_ATTRIBUTES}/?>|<\?xml[^<>]*>|<!--.*?-->)"
    rf"|(?P<sound>(?<![\w\]])\[(?i:(?:\w+ )?(?:{_SOUNDS})(?: \w+)?)\](?!\()|\[\^\w{{1,8}}\]"
    # A lone bracketed adverb or adjective at the start of a sentence is a direction such as "[excited]".
    r"|(?:\A|(?<=[.!?\]] ))\[[a-z]{3,20}\](?= [A-Z\[]|\Z)"
    rf"|</?(?i:{_SOUNDS})/?>|<\|[\w:]{{1,40}}\|>|</?[a-z]{{1,20}}:[a-z]{{1,20}}>)"
)


@dataclass(frozen=True, slots=True)
class TaggedText:
    typed: str  # without the tags that were interpreted
    source: str  # the same, with a placeholder for each key of `pronunciations`
    pronunciations: dict[str, Pronunciation]


def split_at_boundary_tags(
    text: str, *, is_markup: bool, keeps_sound_tags: bool
) -> Iterator[str | Break | LineBreak]:
    """Without `is_markup`, only break tags are interpreted."""
    position = 0
    for tag in (_BOUNDARY_TAG if is_markup else _BREAK_TAG).finditer(text):
        groups = tag.groupdict()
        if groups.get("pause") and keeps_sound_tags:
            continue
        yield text[position : tag.start()]
        position = tag.end()
        if groups["attributes"] is not None or groups.get("pause"):
            attributes = _parse_attributes(groups["attributes"] or "")
            seconds = _STRENGTH_SECONDS.get(attributes.get("strength", ""), _STRENGTH_SECONDS["medium"])
            if duration := _DURATION.search(groups.get("pause") or attributes.get("time", "")):
                seconds = float(duration[1]) / (1000 if duration[2] == "ms" else 1)
            yield Break(min(seconds, MAX_BREAK_SECONDS))
        elif groups["paragraph"] or groups["line"]:
            yield LineBreak(is_paragraph=bool(groups["paragraph"]))
    yield text[position:]


def interpret_inline_tags(text: str, lexicon: Lexicon | None, keeps_sound_tags: bool) -> TaggedText:
    typed = source = ""
    pronunciations: dict[str, Pronunciation] = {}
    position = 0
    for tag in _INLINE_TAG.finditer(text):
        if tag["sound"] and keeps_sound_tags:
            continue
        gap, position = text[position : tag.start()], tag.end()
        content, pronunciation = tag["content"] or tag["label"] or "", _get_pronunciation(tag, lexicon)
        placeholder = content
        if pronunciation:
            placeholder = chr(PLACEHOLDERS[len(pronunciations)])
            pronunciations[placeholder] = pronunciation
        elif tag["sound"]:
            content = placeholder = " "
        typed, source = typed + gap + content, source + gap + placeholder
    return TaggedText(typed + text[position:], source + text[position:], pronunciations)


def _parse_attributes(text: str) -> dict[str, str]:
    return {name: html.unescape("".join(values)) for name, *values in _ATTRIBUTE.findall(text)}


def _get_pronunciation(tag: re.Match[str], lexicon: Lexicon | None) -> Pronunciation | None:
    """None reads the tag's content as ordinary text."""
    if tag["label"]:
        return Pronunciation(tag["label"], tag["phonemes"])
    attributes, content = (
        _parse_attributes(tag["attributes"] or ""),
        html.unescape(tag["content"] or "").strip(),
    )
    match tag["element"]:
        case "sub" if alias := attributes.get("alias", "").strip():
            return Pronunciation(verbalize_text(alias, lexicon) if lexicon else alias)
        case "phoneme" if content and attributes.get("alphabet", "ipa") == "ipa" and attributes.get("ph"):
            return Pronunciation(content, attributes["ph"])
        case "say-as" if words := _interpret_content(content, attributes, lexicon):
            return Pronunciation(words)
    return None


def _interpret_content(content: str, attributes: dict[str, str], lexicon: Lexicon | None) -> str | None:
    kind, number = attributes.get("interpret-as"), re.fullmatch(r"[0-9]{1,15}", content.replace(",", ""))
    if kind in ("characters", "spell-out", "verbatim", "digits", "telephone"):
        groups = filter(None, (spell_characters(group, lexicon) for group in re.split(r"[-\s]+", content)))
        sign = f"{lexicon.signs['+']} " if lexicon and content.startswith("+") else ""
        return sign + ", ".join(groups)
    if lexicon and number and kind in ("cardinal", "number", "ordinal", "date"):
        if kind == "date":
            return number_words.spell_year(int(number[0]), lexicon)
        spell = number_words.spell_ordinal if kind == "ordinal" else number_words.spell_cardinal
        return spell(int(number[0]), lexicon)
    if lexicon and kind == "date" and (order := attributes.get("format")) in ("dmy", "mdy"):
        return verbalize_text(content, _get_date_lexicon(lexicon, order == "dmy"))
    return None


@cache
def _get_date_lexicon(lexicon: Lexicon, is_day_first: bool) -> Lexicon:
    return replace(lexicon, date_order="day" if is_day_first else "month")
