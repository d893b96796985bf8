"""Removes markdown syntax and emoji. Where the layout implied a pause, it adds a period.

Each line is parsed alone, because a streamed text arrives in fragments of a document. The libraries are
imported on the first line that may need them, so that neither startup nor plain text pays for them.
"""

import re

_HTML_LINE_BREAK = re.compile(r"<br ?/?>")
_MARKDOWN_CANDIDATE = re.compile(r"[*_`~<&\\]|==|\]\(|\A(?:[-+#>=|•◦‣]|\d+[.)]\s)")
_FIRST_EMOJI = "\u203c"  # every emoji except "©" and "®" contains a code point from here on
# Emoji that are also punctuation or ordinary symbols. They are kept unless U+FE0F follows.
_TEXT_SYMBOLS = frozenset("‼⁉™↔↕↖↗↘↙〰")
_EMOJI_PLACEHOLDER = "\u2600"
# The Miscellaneous Symbols and Dingbats blocks also have pictographs that are not emoji, such as "✓" and "★".
# Joiners are removed only after a pictograph: Indic spelling requires them elsewhere.
_PICTOGRAPH_RUN = re.compile(r" ?(?:(?![♭♮♯])[\u2600-\u2775\u2794-\u27bf][\ufe0e\ufe0f\u200d]*+ ?)++")
_PAUSE_MARKS = ".,!?:;…।॥。！？>]"  # ">" and "]" end a tag


def strip_markup(text: str) -> str:
    lines = _HTML_LINE_BREAK.sub("\n", text).splitlines()
    return "\n".join(_strip_item(line, index == len(lines)) for index, line in enumerate(lines, 1))


def _strip_item(line: str, is_last: bool) -> str:
    line, is_item = strip_line(line.strip())
    return add_final_period(line) if is_item and not is_last else line


def add_final_period(line: str) -> str:
    return f"{line}." if line and line.rstrip("\"')”’»")[-1:] not in _PAUSE_MARKS else line


def strip_line(line: str, is_line_start: bool = True) -> tuple[str, bool]:
    """Return the plain text of a line or of a part of one, and whether it is a heading or an item."""
    is_item = False
    if _MARKDOWN_CANDIDATE.search(line):
        from gateway.text.normalise.markdown import strip_inline_syntax, strip_markdown

        line, is_item = strip_markdown(line) if is_line_start else (strip_inline_syntax(line), False)
    if not line.isascii() and max(line) >= _FIRST_EMOJI:
        line = _mark_emoji(line)
        is_item = is_item or bool(_PICTOGRAPH_RUN.match(line))  # used as a bullet
        line = _PICTOGRAPH_RUN.sub(_get_pictograph_separator, line)
    return line.strip(), is_item


def _mark_emoji(line: str) -> str:
    """Replace each emoji with `_EMOJI_PLACEHOLDER`, and each keycap with its character."""
    import emoji

    def get_replacement(sequence: str, data: dict[str, str]) -> str:
        if sequence in _TEXT_SYMBOLS or sequence[0] in "©®":
            return sequence
        return sequence[0] + "\u20e3" if sequence.endswith("\u20e3") else _EMOJI_PLACEHOLDER

    line = emoji.replace_emoji(re.sub(" ?🔟", " 10\u20e3", line), get_replacement)
    return re.sub(r"\u20e3(?=\w)", " ", line).replace("\u20e3", "")


def _get_pictograph_separator(run: re.Match[str]) -> str:
    """Return a comma between two numbers, nothing before punctuation, and otherwise a space."""
    previous, following = run.string[run.start() - 1 : run.start()], run.string[run.end() : run.end() + 2]
    if previous.isdigit() and following[:1].isdigit():
        return ", "
    return "" if following[:1] in ".,!?;:)।" and not following[1:].isdigit() else " "
