"""`make bench-gpu`: the CUDA tests, the models beside their reference libraries, and live streams."""
