"""The contract for Mimi decoding."""

from dataclasses import dataclass


@dataclass(slots=True)
class Codes:
    codes: list[int]  # one Mimi frame
