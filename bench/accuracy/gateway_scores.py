"""Scores clips on a worker, by upload or over Kyutai's WebSocket."""

import sys

from bench.accuracy.report import Mode
from bench.harness import CORE_COUNT
from gateway.client import Client
from gateway.evaluation import Clip, ClipFailure, ClipScore, evaluate_clips
from testing.worker import API_KEY, Worker


async def score_gateway(
    worker: Worker, clips: list[Clip], mode: Mode, detects_language: bool
) -> list[ClipScore]:
    async with Client(worker.url, API_KEY) as client:
        results = await evaluate_clips(
            client,
            clips,
            live=mode == "live",
            realtime=mode == "realtime",
            detect_language=detects_language,
            include_words=True,
            concurrency=CORE_COUNT,
        )
    if failures := [result for result in results if isinstance(result, ClipFailure)]:
        sys.exit(f"{failures[0].clip.path}: {failures[0].error}\n{worker.output}")
    return [result for result in results if isinstance(result, ClipScore)]
