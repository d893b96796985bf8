"""Shows a partial transcript in a terminal, after the final text, and redraws it in place."""

import os
import shutil
import sys

from gateway.cli.console_output import strip_control_characters, write_stdout
from gateway.text.transcript import add_leading_space, collapse_whitespace
from gateway.text.wrapping import get_display_width

_DIM, _RESET, _ERASE_BELOW = "\x1b[2m", "\x1b[0m", "\x1b[J"


def is_ansi_terminal() -> bool:
    """Return whether standard output is a terminal with cursor movement."""
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


class CaptionLine:
    """The last line of standard output, which may wrap over several rows."""

    def __init__(self) -> None:
        self._final_text = ""
        self._partial_text = ""  # with its leading space

    def write_text(self, text: str) -> None:
        """Erase the partial, and append `text` permanently."""
        if text := strip_control_characters(text):
            write_stdout((self._erase_partial() + text).encode())
            self._final_text = (self._final_text + text).rpartition("\n")[2]

    def show_partial(self, text: str) -> None:
        """Replace the partial. It is omitted if the line would scroll out of the cursor's reach."""
        output, size = self._erase_partial(), shutil.get_terminal_size()
        text = add_leading_space(self._final_text, collapse_whitespace(strip_control_characters(text)))
        if text and _count_rows(self._final_text + text, size.columns) <= size.lines:
            self._partial_text = text
            output += _DIM + text + _RESET
        write_stdout(output.encode())

    def _erase_partial(self) -> str:
        """Return the output that redraws the line without its partial."""
        if not self._partial_text:
            return ""
        row_count = _count_rows(self._final_text + self._partial_text, shutil.get_terminal_size().columns)
        self._partial_text = ""
        cursor_up = f"\x1b[{row_count - 1}A" if row_count > 1 else ""
        return f"\r{cursor_up}{_ERASE_BELOW}{self._final_text}"


def _count_rows(text: str, column_count: int) -> int:
    """A terminal wraps only when the next character does not fit, and never splits a wide one."""
    row_count, column = 1, 0
    for width in map(get_display_width, text):
        if column + width > column_count:
            row_count, column = row_count + 1, 0
        column += width
    return row_count
