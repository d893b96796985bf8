"""Draws a bar chart of the measurements that have a peer and a target."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.harness import Measurement


def draw_chart(measurements: list[Measurement], output_path: Path) -> None:
    measurements = [
        measurement for measurement in reversed(measurements) if measurement.ratio and measurement.target
    ]
    figure = Figure(figsize=(9, 0.9 + 0.3 * len(measurements)), layout="constrained")
    axes = figure.subplots()
    labels = [f"{measurement.path} ({measurement.peer_name})" for measurement in measurements]
    colors = [
        "#2f7d5b" if measurement.ratio >= measurement.target else "#c2563a" for measurement in measurements
    ]
    bars = axes.barh(labels, [measurement.ratio for measurement in measurements], color=colors)
    axes.bar_label(bars, fmt="%.1fx", padding=6, fontsize=8)
    axes.scatter(
        [measurement.target for measurement in measurements],
        labels,
        marker="|",
        s=160,
        color="black",
        label="target",
        zorder=3,
    )
    axes.set_xlabel("times better than the peer")
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.01)
    axes.legend(frameon=False)
    figure.savefig(output_path, dpi=110)
