"""`gateway eval`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gateway.cli.client_options import DEFAULT_URL, ModelOption, UrlOption, run_with_client
from gateway.cli.console_output import (
    create_progress_bar,
    print_errors,
    strip_control_characters,
    write_stdout,
)

if TYPE_CHECKING:
    from gateway.client import Client
    from gateway.evaluation import ClipResult


def evaluate_model(
    manifest: Annotated[
        Path,
        typer.Argument(help="TSV or CSV manifest, or a directory with `manifest.tsv` or `manifest.csv`."),
    ],
    is_live: Annotated[
        bool,
        typer.Option("--live", help="Stream each clip over the WebSocket, unpaced, instead of uploading it."),
    ] = False,
    is_realtime: Annotated[
        bool, typer.Option("--realtime", help="Like `--live`, with the audio paced in real time.")
    ] = False,
    detect_language: Annotated[
        bool, typer.Option("--detect-language", help="Do not send the manifest's language.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=256, help="Number of concurrent requests.")] = 1,
    worst_count: Annotated[
        int, typer.Option("--worst", min=0, help="Number of clips with the most errors to list.")
    ] = 5,
    format: Annotated[
        Literal["table", "json"],
        typer.Option(
            "--format",
            "-f",
            case_sensitive=False,
            help="Report format. json adds each clip's text and counts.",
        ),
    ] = "table",
    model: ModelOption = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Measure a model's error rate on your audio."""
    from gateway.evaluation import evaluate_clips, load_manifest, summarize_results
    from gateway.evaluation.report import format_json, format_table

    async def evaluate_manifest(client: Client) -> list[ClipResult]:
        clips = load_manifest(manifest)
        with create_progress_bar() as progress:
            task_id = progress.add_task("Transcribing", total=len(clips))
            return await evaluate_clips(
                client,
                clips,
                model=model,
                live=is_live,
                realtime=is_realtime,
                detect_language=detect_language,
                concurrency=concurrency,
                on_result=lambda _: progress.advance(task_id),
            )

    results = run_with_client(url, evaluate_manifest)
    summary = summarize_results(results, worst_count)
    report = format_json(summary, results) if format == "json" else format_table(summary)
    write_stdout(f"{strip_control_characters(report)}\n".encode(errors="replace"))
    print_errors(f"{failure.clip.path}: {failure.error}" for failure in summary.failures)
    raise typer.Exit(1 if summary.failures else 0)
