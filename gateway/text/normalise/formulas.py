"""Converts inline LaTeX to words and digits. It runs before markdown, which would remove backslashes."""

import re

from gateway.text.normalise.lexicon import Lexicon

# As in Pandoc, a dollar sign opens only before a non-space and closes only after one, and not before a
# digit. So "$5 or $10" has no formula.
_FORMULA = re.compile(
    r"\\\((?P<inline>[^\n]{1,300}?)\\\)|\\\[(?=[^\]]{0,300}[\\=^])(?P<display>.{1,300}?)\\\]"
    r"|\$\$(?=[^$]{0,300}[\\=^+])(?P<block>[^$]{1,300})\$\$"
    r"|(?<![\w$\\])\$(?![\s({])(?P<dollar>[^$\n]{1,300})(?<![\s/,:;-])\$(?![\w$])",
    re.DOTALL,
)
# Between single dollar signs: a word, or a leading number without an operator.
_PROSE_OR_PRICE = re.compile(r"[\d.,]+(?:\Z|[^\\=^+*/<>]*\s[^\\=^+*/<>]*\Z)|(?:(?!\\).)*?\b[^\W\d]{4,}")
_TOKEN = re.compile(r"\\[A-Za-z]+|\\.|\d+(?:[.,]\d+)*|<=|>=|\S")
_SIGNS = {
    **dict.fromkeys((r"\times", r"\cdot", "*"), "×"),
    **dict.fromkeys((r"\le", r"\leq", "<="), "≤"),
    **dict.fromkeys((r"\ge", r"\geq", ">="), "≥"),
    r"\div": "÷",
    "/": "÷",
    r"\pm": "±",
    r"\approx": "~",
    r"\lt": "<",
    r"\gt": ">",
    r"\ne": r"\neq",
}
_TEXT_COMMANDS = re.compile(r"\\(?:text\w{0,2}|math\w{2,4}|operatorname)\{([^{}]*)\}")
_SILENT_TOKEN = re.compile(r"\\(?:left|right|quad|qquad|displaystyle|boxed|[bB]igg?[lr]?|[^A-Za-z%$])|[{}&]")
_MAX_DEPTH = 16


def verbalize_formulas(text: str, lexicon: Lexicon) -> str:
    def verbalize_match(match: re.Match[str]) -> str:
        assert match.lastgroup
        formula = match[match.lastgroup]
        if match.lastgroup == "dollar" and _PROSE_OR_PRICE.match(formula):
            return match[0]
        tokens: list[str] = []
        for index, part in enumerate(_TEXT_COMMANDS.split(formula)):
            tokens += [part] if index % 2 else _TOKEN.findall(part)
        return _read_sequence(tokens[::-1], lexicon, 0)

    return _FORMULA.sub(verbalize_match, text) if lexicon.formulas and ("$" in text or "\\" in text) else text


def _read_sequence(stack: list[str], lexicon: Lexicon, depth: int) -> str:
    """Consume tokens from the end of `stack`, up to the brace that closes the current group."""
    words = []
    while stack:
        if depth and stack[-1] == "}":
            stack.pop()
            break
        words.append(_read_term(stack, lexicon, depth))
    return " ".join(" ".join(words).split())


def _read_term(stack: list[str], lexicon: Lexicon, depth: int) -> str:
    token = stack.pop() if stack else ""
    token, names = _SIGNS.get(token, token), lexicon.formulas
    if depth < _MAX_DEPTH:
        if token == "{":
            return _read_sequence(stack, lexicon, depth + 1)
        if token in (r"\frac", r"\dfrac", r"\tfrac"):
            numerator, denominator = (_read_term(stack, lexicon, depth + 1) for _ in range(2))
            forms = lexicon.fractions.get(f"{numerator}/{denominator}")
            return forms[0] if forms else f"{numerator} {names[r'\frac']} {denominator}"
        if token == "^":
            exponent = _read_term(stack, lexicon, depth + 1)
            return names.get(f"^{exponent}") or f"{names['^']} {exponent}"
    if _SILENT_TOKEN.fullmatch(token):
        return ""
    name = names.get(token) or lexicon.signs.get(token) or token.removeprefix("\\")
    # A lone lower-case letter could be read as a word, such as the article "a".
    return name.upper() if name == "a" else name
