"""Converts one line of markdown to plain text with markdown-it-py.

The input is often not markdown at all, so this departs from CommonMark wherever that would drop or join
words. Indented code, HTML blocks and link definitions are not recognized.
"""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

# Parts of multi-line constructs, which the parser cannot recognize in one line: a code fence, a heading's
# underline, a table's delimiter row and an empty line of a block quote.
_DELIMITER_LINE = re.compile(r"(?:```|~~~)[`~]*+(?:[A-Za-z][\w+#-]{0,20})?|[-*_=]{3,}+|\|[-:| ]++|>[> ]*+")
_BULLET_OR_CHECKBOX = re.compile(r"[•◦‣] *+(?:\[[ xX]\] )?|\[[ xX]\] ")
_COMPARISON_OPERAND = re.compile(r"[=$€£₹\d]")  # after ">", as in "> 5"
_QUOTED_PARAGRAPH = ["blockquote_open", "paragraph_open"]
_MAX_LIST_NUMBER_DIGITS = 3  # "1984. " is more likely the end of a wrapped sentence
_STYLE_TAG = re.compile(r"</?(?:b|i|u|em|strong|code)>")
_WEB_ADDRESS = re.compile(r"<(?:https?://|[^\s<>@]++@)")
# By delimiter: the contexts before an opener and after a closer in which it is a literal character.
# They protect "2*3*4", "__init__.py" and "/_next_/".
_IN_WORD = (re.compile(r"(?<=[^\W_]|[/=\\])"), re.compile(r"[^\W_]|[@/]|\.\w"))
_LITERAL_CONTEXTS = {"*": (re.compile(r"(?<=[A-Za-z\d])"), re.compile(r"\d")), "_": _IN_WORD, "~": _IN_WORD}
# An extension that the parser lacks. In "a == b" and "a==b", the signs are an operator.
_HIGHLIGHT = re.compile(r"(?<![\w=])==(?=[^\s=])([^=]{1,500})(?<=\S)==(?![\w=])")
# A streamed sentence can contain only one end of a bold span.
_UNPAIRED_BOLD = re.compile(r"(?<!\S)\*\*(?=[^\s*])|(?<=[^\s*])\*\*(?![\w*])")
# Mark the ends of a removed span. A line cannot contain them, because str.splitlines() splits on them.
_SPAN_START, _SPAN_END = "\x1c", "\x1d"
_SPAN_MARKERS = re.compile(f"[{_SPAN_START}{_SPAN_END}]+")


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("zero", {"html": True})
        self.enable(["blockquote", "heading", "hr", "list"])
        self.enable(["autolink", "backticks", "entity", "escape", "html_inline", "image", "link"])
        self.enable(["emphasis", "strikethrough"])
        self.inline.ruler.before("strikethrough", "delimiter_run", _tokenize_delimiter_run)
        self.inline.ruler.at("autolink", _tokenize_autolink)

    def validateLink(self, url: str) -> bool:
        """Reject the targets of "[laughs](softly)" and "items[0](x)", which are not links."""
        return any(character in url for character in "./#:@")

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _tokenize_delimiter_run(state: StateInline, silent: bool) -> bool:
    """Replace CommonMark's flanking rules, which pair the stars of "2*3*4" but not those of "**Note:**a"."""
    start, first_index = state.pos, len(state.delimiters)
    if not (
        rules_inline.emphasis.tokenize(state, silent) or rules_inline.strikethrough.tokenize(state, silent)
    ):
        return False
    text, end = state.src, state.pos
    literal_before, literal_after = _LITERAL_CONTEXTS[text[start]]
    can_open = bool(text[end : end + 1].strip()) and not literal_before.match(text, start)
    can_close = bool(text[start - 1 : start].strip()) and not literal_after.match(text, end)
    for delimiter in state.delimiters[first_index:]:
        delimiter.open, delimiter.close = can_open, can_close
    return True


def _tokenize_autolink(state: StateInline, silent: bool) -> bool:
    """CommonMark accepts any scheme, which would remove the brackets of a tag such as "<emotion:happy>"."""
    return bool(_WEB_ADDRESS.match(state.src, state.pos)) and rules_inline.autolink(state, silent)


_PARSER = _Parser()


def strip_markdown(line: str) -> tuple[str, bool]:
    """Return the text of `line`, and whether it is a heading, list item or table row."""
    line, is_item = _strip_block_syntax(line)
    if _DELIMITER_LINE.fullmatch(line):
        return "", False
    if (bullet := _BULLET_OR_CHECKBOX.match(line)) and (is_item or line[0] != "["):
        line, is_item = line[bullet.end() :], True
    elif line.startswith("|") and line.endswith("|"):
        line, is_item = ", ".join(filter(None, map(str.strip, line.split("|")))), True
    return strip_inline_syntax(line), is_item


def strip_inline_syntax(text: str) -> str:
    text = "".join(_iter_inline_text(_PARSER.inline.parse(text, _PARSER, {}, [])))
    return _UNPAIRED_BOLD.sub("", _SPAN_MARKERS.sub(_get_span_separator, _HIGHLIGHT.sub(r"\1", text)))


def _strip_block_syntax(line: str) -> tuple[str, bool]:
    """Remove quote, heading and bullet markers. The numbers of an ordered list are kept."""
    tokens: list[Token] = []
    _PARSER.block.parse(line, _PARSER, {}, tokens)
    numbers, is_item = "", False
    for index, token in enumerate(tokens):
        match token.type:
            case "list_item_open" if len(token.info) > _MAX_LIST_NUMBER_DIGITS:
                break
            case "list_item_open" | "heading_open":
                numbers += f"{token.info}. " if token.info else ""
                is_item = True
            case "hr":
                return numbers, False
            case "inline":
                is_quote = [opener.type for opener in tokens[index - 2 : index]] == _QUOTED_PARAGRAPH
                if is_quote and _COMPARISON_OPERAND.match(token.content):
                    return numbers + line[line.rindex(">", 0, -len(token.content)) :], is_item
                return numbers + token.content, is_item
    # Also reached for a marker without content, and beyond the parser's nesting limit.
    return line, False


def _iter_inline_text(tokens: list[Token]) -> Iterator[str]:
    for token in tokens:
        if token.nesting:
            yield _SPAN_START if token.nesting > 0 else _SPAN_END
        elif token.type == "image":
            yield from (_SPAN_START, *_iter_inline_text(token.children or []), _SPAN_END)
        elif token.type == "code_inline":
            yield from (_SPAN_START, token.content, _SPAN_END)
        elif token.type == "html_inline" and _STYLE_TAG.fullmatch(token.content):
            yield _SPAN_END if token.content.startswith("</") else _SPAN_START
        else:
            yield " " if token.markup == "&nbsp;" else token.content


def _get_span_separator(markers: re.Match[str]) -> str:
    """Return a space between two spans, and between a span and a digit, so that two numbers never merge."""
    text, start, end = markers.string, markers.start(), markers.end()
    follows_digit = _SPAN_START in markers[0] and text[start - 1 : start].isdigit()
    precedes_digit = _SPAN_END in markers[0] and text[end : end + 1].isdigit()
    return " " if follows_digit or precedes_digit or _SPAN_END + _SPAN_START in markers[0] else ""
