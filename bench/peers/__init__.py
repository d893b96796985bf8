"""Other implementations of speech recognition, as the speed benchmarks run them."""
