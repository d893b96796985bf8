"""Parakeet's uploads against transformers and onnx-asr, and its live calls against faster-whisper base.

The upload peers are timed on a prefix of the audio, and the gateway's WER is given for that prefix too.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from bench import stt
from bench.accuracy.report import compute_wer
from bench.accuracy.sets import MODEL_SAMPLE_RATE, Turn, read_audio, read_call_turns
from bench.accuracy.settings import build_config
from bench.harness import (
    BenchmarkContext,
    BenchmarkSkipped,
    CorpusClip,
    Measurement,
    get_process_peak_kilobytes,
    measure_max_streams,
    run_metered_trial,
)
from bench.peers.parakeet import ONNX_F32, TRANSFORMERS, PeerResult, run_peers
from bench.peers.whisper import MIN_SILENCE_SECONDS, run_peer_trial, transcribe_with_peer_timestamps
from gateway.audio.pcm import Framer
from gateway.cli.loadgen import workloads
from gateway.streams import FRAME_SECONDS, Pcm
from testing import kyutai
from testing.worker import PARAKEET_CONFIG, Worker

LIVE_CONFIG = build_config("parakeet", f'language = "en"\npause_s = {MIN_SILENCE_SECONDS}')
LIVE_PEER_NAME = "faster-whisper base"
_MAX_WER_LOSS = 0.5  # against f32; a peer that loses more only has to be matched in speed
_TURN_PADDING_SECONDS = 0.2


def _select_sample(clips: Sequence[CorpusClip]) -> Pcm:
    return sorted((clip.pcm for clip in clips), key=len)[len(clips) // 2]


def _compare_throughput(
    path: str, speed: float, details: dict, peers: dict[str, PeerResult], references: list[str]
) -> Iterator[Measurement]:
    """`references` are those of the peers' prefix, whose duration is `details["prefix_s"]`."""
    wers = {name: compute_wer(references, peer.texts) for name, peer in peers.items()}
    for name, peer in peers.items():
        target = 3 if name == TRANSFORMERS else 2 if wers[name] <= wers[ONNX_F32] + _MAX_WER_LOSS else 1
        peer_details = {"wer": details["wer"] | {"peer": wers[name]}, "peer_threads": peer.thread_count}
        peer_speed = details["prefix_s"] / peer.seconds
        yield Measurement(
            path, "x real time", speed, peer_speed, name, target=target, details=details | peer_details
        )


def measure_parakeet_uploads(context: BenchmarkContext) -> Iterator[Measurement]:
    """Also measures peak memory. The engine process includes the fallback, as in the default config."""
    clips = stt.sample_clips(context.clips, context.audio_seconds)
    ends = list(accumulate(clip.seconds for clip in clips))
    prefix = clips[: stt.count_prefix(ends, context.peer_audio_seconds)]
    with context.create_gateway(PARAKEET_CONFIG) as server:
        seconds, texts = stt.time_transcriptions(
            lambda clip: stt.upload_file(server, clip.data)["text"], clips, stt.UPLOAD_CLIENT_COUNT
        )
        peak_megabytes = get_process_peak_kilobytes(server.get_engine_process("parakeet").pid) // 1024
    peers = run_peers([clip.pcm for clip in prefix], _select_sample(clips), uses_vad=False)
    references = [clip.text for clip in prefix]
    wer = {
        "ours": compute_wer(references, texts[: len(prefix)]),
        "ours on all audio": compute_wer([clip.text for clip in clips], texts),
    }
    details = {"wer": wer, "audio_s": ends[-1], "prefix_s": ends[len(prefix) - 1]}
    path = f"Parakeet, {stt.UPLOAD_CLIENT_COUNT} clients uploading short clips"
    yield from _compare_throughput(path, details["audio_s"] / seconds, details, peers, references)
    yield Measurement(
        "Parakeet, peak memory of the engine process",
        "MB",
        peak_megabytes,
        peers[TRANSFORMERS].peak_megabytes,
        TRANSFORMERS,
        lower_is_better=True,
        target=2,
        details={"wer": wer | {"peer": compute_wer(references, peers[TRANSFORMERS].texts)}},
    )


def measure_parakeet_long_file(context: BenchmarkContext) -> Iterator[Measurement]:
    pcm, turns = stt.build_long_file(context.clips, context.audio_seconds)
    prefix = turns[: stt.count_prefix([turn.end for turn in turns], context.peer_audio_seconds)]
    prefix_seconds, audio_seconds = prefix[-1].end, len(pcm) / MODEL_SAMPLE_RATE
    form = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
    with context.create_gateway(PARAKEET_CONFIG) as server:
        upload = partial(stt.upload_file, server, form=form)
        seconds, (response,) = stt.time_transcriptions(upload, [stt.encode_flac(pcm)], 1)
    prefix_pcm = pcm[: round(prefix_seconds * MODEL_SAMPLE_RATE)]
    peers = run_peers([prefix_pcm], _select_sample(context.clips), uses_vad=True)
    references = [" ".join(turn.text for turn in prefix)]
    prefix_text = " ".join(word["word"] for word in response["words"] if word["start"] < prefix_seconds)
    wer = {
        "ours": compute_wer(references, [prefix_text]),
        "ours on all audio": compute_wer([" ".join(turn.text for turn in turns)], [response["text"]]),
    }
    details = {"wer": wer, "audio_s": audio_seconds, "prefix_s": prefix_seconds}
    path = f"Parakeet, one {audio_seconds / 60:.0f}-minute file"
    yield from _compare_throughput(path, audio_seconds / seconds, details, peers, references)


def _iter_call_sides(context: BenchmarkContext) -> Iterator[tuple[Pcm, list[Turn]]]:
    """Turns that are separated by less than the endpointing delay are merged."""
    if context.corpus is None:
        raise BenchmarkSkipped("needs --corpus")
    for path, turns in read_call_turns(context.corpus).items():
        merged = turns[:1]
        for turn in turns[1:]:
            if turn.start - (previous := merged[-1]).end < MIN_SILENCE_SECONDS:
                merged[-1] = Turn(previous.start, max(previous.end, turn.end), f"{previous.text} {turn.text}")
            else:
                merged.append(turn)
        yield read_audio(path), merged


def _find_turn(turns: Sequence[Turn], time: float) -> Turn:
    return min(turns, key=lambda turn: max(turn.start - time, time - turn.end))


def _load_conversations(context: BenchmarkContext, turn_count: int) -> Iterator[tuple[Pcm, list[Turn]]]:
    """Yield `turn_count` turns, as one stream for each side of a call. Each turn's times are its speech's."""
    for pcm, turns in _iter_call_sides(context):
        clips = [stt.trim_silence(CorpusClip(turn.slice_audio(pcm), turn.text, b"")) for turn in turns]
        audio, timed_turns = stt.concatenate_clips(clips[:turn_count], workloads.TURN_GAP_SECONDS)
        onsets = (stt.find_speech_range(turn.slice_audio(audio))[0] for turn in timed_turns)
        yield (
            audio,
            [
                replace(turn, start=turn.start + onset / MODEL_SAMPLE_RATE)
                for turn, onset in zip(timed_turns, onsets, strict=True)
            ],
        )
        if (turn_count := turn_count - len(timed_turns)) <= 0:
            return


def _time_final_texts(server: Worker, pcm: Pcm, turns: list[Turn]) -> Iterator[tuple[float, str]]:
    """Yield each turn's latency and text. Without words, the latency is the whole gap after the turn."""
    words = defaultdict(list)
    for arrival, message in stt.stream_in_real_time(server, pcm).filter_messages("Word"):
        words[_find_turn(turns, message["start_time"])].append((arrival, message["text"]))
    for turn in turns:
        latency = words[turn][-1][0] - turn.end if words[turn] else workloads.TURN_GAP_SECONDS
        yield latency, " ".join(text for _, text in words[turn])


def _time_peer_turn(pcm: Pcm, turn: Turn) -> tuple[float, str]:
    """The peer is idle during the pause, so the pause is added instead of waited for."""
    transcribe = partial(transcribe_with_peer_timestamps, 1)
    seconds, (text,) = stt.time_transcriptions(transcribe, [turn.slice_audio(pcm, _TURN_PADDING_SECONDS)], 1)
    return MIN_SILENCE_SECONDS + seconds, text


def measure_parakeet_latency(context: BenchmarkContext) -> Iterator[Measurement]:
    conversations = list(_load_conversations(context, context.turn_count))
    references, ours, peer = [turn.text for _, turns in conversations for turn in turns], [], []
    transcribe_with_peer_timestamps(1, conversations[0][0][:MODEL_SAMPLE_RATE])
    with context.create_gateway(LIVE_CONFIG) as server:
        for pcm, turns in conversations:
            ours += _time_final_texts(server, pcm, turns)
            peer += [_time_peer_turn(pcm, turn) for turn in turns]
    results = {"ours": ours, "peer": peer}
    details = {
        "wer": {name: compute_wer(references, [text for _, text in side]) for name, side in results.items()},
        "turns": len(references),
    }
    for label, offset, target in (
        ("end of speech to final text", 0, 3),
        (f"the same after the {MIN_SILENCE_SECONDS:g} s pause", MIN_SILENCE_SECONDS, None),
    ):
        for name, percentile in (("median", 50), ("p95", 95)):
            latencies = ([max(latency - offset, 0) for latency, _ in side] for side in results.values())
            yield Measurement(
                f"Parakeet live, {label}, {name}",
                "ms",
                *(1000 * float(np.percentile(side, percentile)) for side in latencies),
                LIVE_PEER_NAME,
                lower_is_better=True,
                target=target,
                details=details,
            )


def measure_parakeet_partials(context: BenchmarkContext) -> Iterator[Measurement]:
    """A turn may be too short for a partial. Its first word then counts, as the first text a user sees."""
    latencies, partial_count = [], 0
    with context.create_gateway(LIVE_CONFIG) as server:
        for pcm, turns in _load_conversations(context, context.turn_count):
            log, first_messages = stt.stream_in_real_time(server, pcm, partials="true"), {}
            for arrival, message in log.messages:
                if message["type"] in ("Partial", "Word") and message["text"]:
                    first_word = message["words"][0] if message["type"] == "Partial" else message
                    turn = _find_turn(turns, first_word["start_time"])
                    first_messages.setdefault(turn, (arrival - turn.start, message["type"]))
            latencies += [latency for latency, _ in first_messages.values()]
            partial_count += sum(message_type == "Partial" for _, message_type in first_messages.values())
    if not partial_count:
        raise RuntimeError("no Partial message arrived with partials=true")
    details = {"turns_with_text": len(latencies), "turns_with_partial": partial_count}
    for name, percentile in (("median", 50), ("p95", 95)):
        milliseconds = 1000 * float(np.percentile(latencies, percentile))
        yield Measurement(
            f"Parakeet live, speech onset to first text, {name}", "ms", milliseconds, details=details
        )


def _run_gateway_trial(
    server: Worker, frames: Pcm, turns: list[Turn], stream_count: int, seconds: float
) -> dict:
    """The result's "texts" pairs the reference and the hypothesis of each whole turn."""
    duration, words, texts = len(frames) * FRAME_SECONDS, defaultdict(list), []
    workload = partial(
        workloads.create_stt_workload,
        path=kyutai.ASR_PATH,
        frames=frames,
        measure_final_words=True,
        on_word=lambda stream_index, message: words[stream_index].append(message),
    )
    details = run_metered_trial(server, workload, stream_count, seconds)
    for index in range(stream_count):
        start, turn_words = stt.get_stream_start(index, stream_count, duration), defaultdict(list)
        for word in words[index]:
            turn_words[_find_turn(turns, (start + word["start_time"]) % duration)].append(word["text"])
        texts += [
            (turn.text, " ".join(turn_words[turn]))
            for turn in turns
            if turn.end - turn.start <= (turn.end - start) % duration < seconds
        ]
    return details | {"texts": texts}


def measure_parakeet_live(context: BenchmarkContext) -> Iterator[Measurement]:
    """A stream is one side of the recorded calls, with its real pauses and line noise."""
    sides, turns, offset = [], [], 0.0
    for pcm, side_turns in _iter_call_sides(context):
        sides.append(pcm)
        turns += [Turn(turn.start + offset, turn.end + offset, turn.text) for turn in side_turns]
        offset += len(pcm) / MODEL_SAMPLE_RATE
    pcm = np.concatenate(sides)
    frames = Framer().add_samples(stt.resample_to_24k(pcm))
    search = partial(measure_max_streams, seconds=context.seconds, max_count=context.max_streams)
    with context.create_gateway(LIVE_CONFIG) as server:
        ours, our_trial = search(partial(_run_gateway_trial, server, frames, turns), initial_count=16)
    peer, peer_trial = search(partial(run_peer_trial, pcm, turns), initial_count=4)
    trials = {"ours": our_trial, "peer": peer_trial}
    wer = {
        name: compute_wer(*zip(*texts, strict=True))
        for name, trial in trials.items()
        if (texts := trial.pop("texts", None))
    }
    details = trials | {"wer": wer, "speech_fraction": sum(turn.end - turn.start for turn in turns) / offset}
    yield Measurement(
        "Parakeet, live calls sustained", "streams", ours, peer, LIVE_PEER_NAME, target=3, details=details
    )
