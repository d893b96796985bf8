"""Optimized streaming inference for Kyutai's models, in plain torch.

Each model has a fixed number of slots. `step(slots, ...)` advances any subset of them, in any order, and row
i of its inputs and outputs belongs to `slots[i]`. `reset(slot)` starts a new stream. In the shapes that
comments give, n is the batch size.
"""
