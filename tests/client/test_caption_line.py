import os

import pytest

from gateway.cli.caption_line import CaptionLine

DIM, RESET, ERASE = "\x1b[2m", "\x1b[0m", "\x1b[J"


@pytest.fixture
def line(monkeypatch):
    monkeypatch.setattr("shutil.get_terminal_size", lambda: os.terminal_size((10, 3)))
    return CaptionLine()


def test_final_text_replaces_the_partial(line, capfd):
    line.write_text("Hi.\nOne")
    line.show_partial("too")
    line.write_text(" two")
    line.show_partial("")
    assert capfd.readouterr().out == f"Hi.\nOne{DIM} too{RESET}\r{ERASE}One two"


@pytest.mark.parametrize(
    ("text", "cursor_up"), [("x" * 10, ""), ("x" * 11, "\x1b[1A"), ("x" + "語" * 9 + "x", "\x1b[2A")]
)
def test_a_wrapped_partial_is_erased_from_its_first_row(line, capfd, text, cursor_up):
    line.show_partial(text)
    line.show_partial("")
    assert capfd.readouterr().out == f"{DIM}{text}{RESET}\r{cursor_up}{ERASE}"


def test_a_partial_has_no_control_characters_and_fits_the_screen(line, capfd):
    line.show_partial("x" * 31)
    line.show_partial("a\x1bc\nb")
    assert capfd.readouterr().out == f"{DIM}ac b{RESET}"
