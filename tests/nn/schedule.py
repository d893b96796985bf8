"""A schedule of streams that join, pause and leave, for both `gateway.nn` slots and `moshi` masks."""

import random
from collections.abc import Iterator
from typing import Any

import torch

SLOT_COUNT = 3


def generate_schedule(step_count: int) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the slots to reset and the slots to advance in each step. The latter are shuffled.

    Slot 0 always runs. Slot 1 joins late and pauses at random. Slot 2 is reset twice, and is idle before its
    third stream.
    """
    rng = random.Random(0)
    for step in range(step_count):
        active_slots = [0]
        if step >= 3 and rng.random() < 0.7:
            active_slots.append(1)
        if not step_count // 2 <= step < step_count * 2 // 3:
            active_slots.append(2)
        rng.shuffle(active_slots)
        yield ([2] if step in (step_count // 4, step_count * 2 // 3) else []), active_slots


def apply_schedule_step(reference: Any, reset_slots: list[int], active_slots: list[int]) -> None:
    """Apply one step of the schedule to a streaming `moshi` module."""
    if reset_slots:
        reference.reset_streaming(torch.tensor([slot in reset_slots for slot in range(SLOT_COUNT)]))
    reference.set_exec_mask(torch.tensor([slot in active_slots for slot in range(SLOT_COUNT)]))
