"""Adapts the benchmarks that also run as standalone programs to `python -m bench`."""

from collections.abc import Iterator

from bench.harness import BenchmarkContext, Measurement


def measure_mimi(context: BenchmarkContext) -> Iterator[Measurement]:
    from bench import nn

    yield from (
        Measurement(**row, lower_is_better=True, target=3 if "bf16" in row["path"] else None)
        for row in nn.measure_mimi_decode()
    )
    yield from (Measurement(**row, lower_is_better=True) for row in nn.measure_mimi_encode())


def measure_generation(context: BenchmarkContext) -> Iterator[Measurement]:
    from bench.duplex import measure_duplex
    from bench.scripts import measure_builtin_tts

    for benchmark in (measure_builtin_tts, measure_duplex):
        yield from (Measurement(**row, target=2) for row in benchmark())


def measure_overhead(context: BenchmarkContext) -> Iterator[Measurement]:
    from bench.engines import BENCHMARKS

    for name, benchmark in BENCHMARKS.items():
        (directory := context.directory / name).mkdir()
        times = benchmark(directory)
        label = f"Through the gateway: {name.replace('_', ' ')}"
        yield Measurement(
            label,
            "s",
            times["ours"],
            times["direct"],
            "called directly",
            lower_is_better=True,
            target=1 / 1.05,
        )
