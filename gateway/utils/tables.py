"""Plain-text tables."""

from collections.abc import Callable, Sequence


def align_columns(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str]) -> list[str]:
    """Return one line for each row. `justify` is `str.ljust` or `str.rjust`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(justify, row, widths, strict=True)).rstrip() for row in rows]
