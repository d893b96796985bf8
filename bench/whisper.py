"""Whisper base against faster-whisper, with the same converted weights, int8, beam 5 and language "en"."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from faster_whisper import BatchedInferencePipeline

from bench import stt
from bench.accuracy.report import compute_wer
from bench.accuracy.sets import MODEL_SAMPLE_RATE
from bench.harness import (
    CORE_COUNT,
    BenchmarkContext,
    Measurement,
    get_peak_megabytes,
    measure_interleaved,
    measure_max_streams,
    run_metered_trial,
)
from bench.peers.whisper import (
    PEER_NAME,
    load_peer,
    run_peer_trial,
    transcribe_with_peer,
    transcribe_with_peer_timestamps,
)
from gateway.cli.loadgen import workloads
from testing import kyutai
from testing.worker import WHISPER_CONFIG

CONFIG = WHISPER_CONFIG + 'language = "en"\n'


def measure_whisper_uploads(context: BenchmarkContext) -> Iterator[Measurement]:
    clips = stt.sample_clips(context.clips, context.audio_seconds)
    seconds, hypotheses = {"ours": 0.0, "peer": 0.0}, {"ours": [], "peer": []}
    transcribe_with_peer(CORE_COUNT, clips[0].pcm)
    with context.create_gateway(CONFIG) as server:
        runners = {
            "ours": lambda clip: stt.upload_file(server, clip.data)["text"],
            "peer": lambda clip: transcribe_with_peer(CORE_COUNT, clip.pcm),
        }
        for half in (clips[: len(clips) // 2], clips[len(clips) // 2 :]):
            for name, run in runners.items():
                elapsed, texts = stt.time_transcriptions(run, half, stt.UPLOAD_CLIENT_COUNT)
                seconds[name] += elapsed
                hypotheses[name] += texts
        details = {
            "wer": {
                name: compute_wer([clip.text for clip in clips], texts) for name, texts in hypotheses.items()
            }
        }
        details["peak_mb"] = get_peak_megabytes(server)
    audio_seconds = sum(len(clip.pcm) for clip in clips) / MODEL_SAMPLE_RATE
    ours, peer = (audio_seconds / seconds[name] for name in ("ours", "peer"))
    yield Measurement(
        "Whisper, 8 clients uploading short clips",
        "x real time",
        ours,
        peer,
        PEER_NAME,
        target=2,
        details=details,
    )


def measure_whisper_long_file(context: BenchmarkContext) -> Iterator[Measurement]:
    pcm, turns = stt.build_long_file(context.clips, context.audio_seconds)
    reference, data = " ".join(turn.text for turn in turns), stt.encode_flac(pcm)
    with context.create_gateway(CONFIG) as server:
        ours, our_text = stt.time_transcriptions(
            lambda data: stt.upload_file(server, data)["text"], [data], 1
        )
        peak_mb = get_peak_megabytes(server)
    pipeline = BatchedInferencePipeline(load_peer(1))
    peer, peer_text = stt.time_transcriptions(
        lambda pcm: "".join(segment.text for segment in pipeline.transcribe(pcm, language="en")[0]), [pcm], 1
    )
    details = {
        "wer": {"ours": compute_wer([reference], our_text), "peer": compute_wer([reference], peer_text)},
        "peak_mb": peak_mb,
    }
    audio_seconds = len(pcm) / MODEL_SAMPLE_RATE
    yield Measurement(
        f"Whisper, one {audio_seconds / 60:.0f}-minute file",
        "x real time",
        audio_seconds / ours,
        audio_seconds / peer,
        f"{PEER_NAME}, batched",
        target=1,
        details=details,
    )


def measure_whisper_live(context: BenchmarkContext) -> Iterator[Measurement]:
    clips = [stt.trim_silence(clip) for clip in context.clips]
    frames = workloads.build_conversation_frames([stt.resample_to_24k(clip.pcm) for clip in clips])
    workload = partial(
        workloads.create_stt_workload, path=kyutai.ASR_PATH, frames=frames, measure_final_words=True
    )
    with context.create_gateway(CONFIG) as server:
        ours, details = measure_max_streams(
            partial(run_metered_trial, server, workload), context.seconds, 8, context.max_streams
        )
    peer_trial = partial(run_peer_trial, *stt.concatenate_clips(clips, workloads.TURN_GAP_SECONDS))
    peer, peer_details = measure_max_streams(peer_trial, context.seconds, 4, context.max_streams)
    peer_details.pop("texts", None)
    yield Measurement(
        "Whisper, live streams held",
        "streams",
        ours,
        peer,
        PEER_NAME,
        target=2,
        details={"ours": details, "peer": peer_details},
    )


def measure_whisper_latency(context: BenchmarkContext) -> Iterator[Measurement]:
    clips, latencies = [stt.trim_silence(clip) for clip in context.clips[1::7]], []

    def time_gateway(round_index: int) -> float:
        log = stt.stream_in_real_time(server, clips[round_index].pcm)
        latencies.extend(
            arrival - message["stop_time"] for arrival, message in log.filter_messages("EndWord")
        )
        return 1000 * (log.messages[-1][0] - log.marker_time)

    def time_peer(round_index: int) -> float:
        transcribe = partial(transcribe_with_peer_timestamps, 1)
        seconds, _ = stt.time_transcriptions(transcribe, [clips[round_index].pcm], 1)
        return 1000 * seconds

    time_peer(0)
    with context.create_gateway(CONFIG) as server:
        medians = measure_interleaved(len(clips), ours=time_gateway, peer=time_peer)
    yield Measurement(
        "Whisper live, Marker to last word",
        "ms",
        medians["ours"],
        medians["peer"],
        PEER_NAME,
        lower_is_better=True,
        target=2,
    )
    details = {"p50": round(float(np.median(latencies)), 2), "max": round(max(latencies), 2)}
    yield Measurement(
        "Whisper live, age of a word when sent, p95",
        "s",
        float(np.percentile(latencies, 95)),
        details=details,
    )
