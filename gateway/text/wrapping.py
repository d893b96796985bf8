"""Line wrapping by display width. `static/lib/wrapping.js` does the same in the console."""

import re
import unicodedata

from gateway.text.boundaries import CJK_RANGES, UNSPACED_RANGES

# Chinese and Japanese may break between any two characters. The other unspaced scripts break between words,
# which cannot be found without a dictionary, so they are broken only if they exceed the line.
_CJK = re.compile(f"[{CJK_RANGES}]")
_UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")
_NO_LINE_START = "、。，．・：；！？,.:;!?%％…ー〜々ゝゞぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮะาำๅๆະາຳ"
_NO_LINE_END = "เแโใไເແໂໃໄ\u17d2\u1039"  # vowels written before their consonant, and consonant stackers


def get_display_width(text: str) -> int:
    """East Asian wide characters take two columns, and combining marks none."""
    return len(text) if text.isascii() else sum(map(_get_character_width, text))


def _get_character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def can_break_before(text: str, index: int) -> bool:
    """Return False if a break would separate a mark, bracket or punctuation from its character."""
    before, after = text[index - 1], text[index]
    return before == " " or not (
        after in _NO_LINE_START
        or before in _NO_LINE_END
        or unicodedata.category(after) in ("Pe", "Pf", "Mn", "Mc", "Me", "Cf")
        or unicodedata.category(before) in ("Ps", "Pi")
    )


def wrap_text(text: str, max_width: int) -> list[str]:
    """A word of a spaced script is never broken, even if it is wider than `max_width`."""
    lines = [""]
    for word in text.split(" "):
        is_breakable = _CJK.search(word) or get_display_width(word) > max_width
        for index, unit in enumerate(_split_word(word) if is_breakable else [word]):
            extended = lines[-1] + (" " if lines[-1] and not index else "") + unit
            if lines[-1] and get_display_width(extended) > max_width:
                lines.append(unit)
            else:
                lines[-1] = extended
    return lines


def _split_word(word: str) -> list[str]:
    units = [word[0]]
    for index in range(1, len(word)):
        pair = word[index - 1 : index + 1]
        if _UNSPACED.search(pair) and can_break_before(word, index):
            units.append("")
        units[-1] += word[index]
    return units
