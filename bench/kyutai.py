"""BatchedAsr at the full stt-1b size, and the script host, against moshi-server."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import torch
from moshi.utils.compile import no_compile
from websockets.sync.client import ClientConnection, connect

from bench.harness import (
    BenchmarkContext,
    Measurement,
    get_peak_megabytes,
    measure_interleaved,
    measure_max_streams,
    run_metered_trial,
)
from bench.random_models import Section, build_moshi_model, load_bundled_section, write_module_files
from bench.steps import measure_frame_rate, time_moshi
from gateway.cli.loadgen import workloads
from gateway.config.modules.kyutai_model import ModelSection
from gateway.engines.kyutai.model_config import build_model_config
from gateway.nn.shapes import get_lm_shapes
from testing import kyutai, tiny_kyutai
from testing.oracle import COMMON_CONFIG_HEADER
from testing.worker import Worker

FRAMES = tiny_kyutai.generate_test_audio(8).reshape(-1, kyutai.FRAME_SAMPLES)
ASR_PATH = "/api/asr"
WORD_INTERVAL_FRAMES = 12
_PEER_SLOT_RELEASE_SECONDS = 5

# moshi-server sends every client a Step for each script call, so only words can be timed.
NO_OP_SCRIPT = f"""
import numpy as np

class NoOpModel:
    def __init__(self, size):
        self.frames = np.zeros(size, np.int64)

    def step(self, pcm, flags, tokens, heads, updates):
        updates = np.array(updates)
        self.frames[updates == -2] = 0
        self.frames += updates == -1
        flags[:] = updates == -1
        tokens[:] = np.where(self.frames % {WORD_INTERVAL_FRAMES} == {WORD_INTERVAL_FRAMES - 1}, 5, 0)

def init(size, config):
    return NoOpModel(size)
"""


def measure_script_streams(context: BenchmarkContext) -> Iterator[Measurement]:
    (script := context.directory / "no_op.py").write_text(NO_OP_SCRIPT)
    script_config = {
        "script": str(script),
        "text_tokenizer_file": str(tiny_kyutai.get_tokenizer_file(context.directory)),
    }
    workload = partial(
        workloads.create_stt_workload,
        path=ASR_PATH,
        frames=FRAMES,
        measure_final_words=False,
        frames_per_word=WORD_INTERVAL_FRAMES,
    )

    def run_attempt(create_server: Callable[[str], Worker], stream_count: int, seconds: float) -> dict:
        module_config = script_config | {"batch_size": stream_count, "asr_delay_in_tokens": 0}
        with create_server(
            COMMON_CONFIG_HEADER + tiny_kyutai.format_module_config("asr", "PyBatchedAsr", module_config)
        ) as server:
            return run_metered_trial(server, workload, stream_count, seconds)

    ours, details = measure_max_streams(
        partial(run_attempt, context.create_gateway), context.seconds, 1000, 8000
    )
    peer, peer_details = measure_max_streams(
        partial(run_attempt, context.create_moshi_server), context.seconds, 250, 8000
    )
    label, both_details = "Streams held by a do-nothing script", {"ours": details, "peer": peer_details}
    yield Measurement(label, "streams", ours, peer, "moshi-server", target=2, details=both_details)
    if ours:
        microseconds = 1000 * details["main_process_cpu_ms_per_frame"]
        yield Measurement("CPU time of the API process for a frame", "µs", microseconds, lower_is_better=True)


@cache
def _write_stt_1b_files(directory: Path) -> Section:
    section = load_bundled_section("stt-1b")
    shapes = get_lm_shapes(build_model_config(ModelSection.model_validate(section["model"])))
    tensors = {name: (torch.rand(shape) - 0.5) * 2 * shape[-1] ** -0.5 for name, shape in shapes.items()}
    return write_module_files(directory, section, {name: x.bfloat16() for name, x in tensors.items()})


def _build_stt_1b_config(directory: Path, **overrides: object) -> str:
    """Return the bundled stt-1b config, with random weights and `overrides`."""
    module_config = _write_stt_1b_files(directory)
    # moshi-server requires these, though they have no effect.
    unused_keys = {"norm_first": True, "use_conv_block": False, "kv_repeat": 1, "max_seq_len": 4096}
    unused_keys |= {"conv_kernel_size": 3, "use_conv_bias": True, "conv_layout": False}
    module_config["model"]["transformer"] |= unused_keys
    return COMMON_CONFIG_HEADER + tiny_kyutai.format_module_config(
        "asr", "BatchedAsr", module_config | {"path": ASR_PATH} | overrides
    )


def _open_websockets(stack: ExitStack, server: Worker, stream_count: int) -> list[ClientConnection]:
    open_websocket = partial(connect, server.get_websocket_url(ASR_PATH), max_queue=None, ping_interval=None)
    return [stack.enter_context(open_websocket()) for _ in range(stream_count)]


def _measure_frame_rate(sockets: list[ClientConnection], frame_count: int) -> float:
    """Send all frames at once, and time the Steps after the first, when every stream has a backlog."""
    packed = [
        kyutai.pack_message("Audio", pcm=FRAMES[index % len(FRAMES)].tolist())
        for index in range(frame_count + 2)
    ]
    for message in packed:
        for socket in sockets:
            socket.send(message)
    times = []
    for _ in packed:
        for socket in sockets:
            while kyutai.receive_message(socket)["type"] != "Step":
                pass
        times.append(time.perf_counter())
    return len(sockets) * (frame_count - 1) / (times[-2] - times[1])


def _measure_peer_frame_rate(peer: Worker, stream_count: int, _: int) -> float:
    """Each round has its own sockets, because moshi-server closes one after 20 s without a frame."""
    with ExitStack() as stack:
        frame_rate = _measure_frame_rate(_open_websockets(stack, peer, stream_count), 5)
    time.sleep(_PEER_SLOT_RELEASE_SECONDS)
    return frame_rate


def _run_in_subprocess[Result](function: Callable[..., Result], *args: object) -> Result:
    """Run `function` in a child process, so that its memory is released afterwards."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def _measure_moshi_frame_rate(stream_count: int) -> float:
    """`moshi` runs without a server."""
    model = build_moshi_model(load_bundled_section("stt-1b"))
    with no_compile():
        return measure_frame_rate(partial(time_moshi, 8, model), stream_count)


def measure_stt_frames(context: BenchmarkContext) -> Iterator[Measurement]:
    """The peers attend over their whole KV cache from the first frame, so the gateway's is filled first."""
    moshi_rates = {
        stream_count: _run_in_subprocess(_measure_moshi_frame_rate, stream_count) for stream_count in (1, 4)
    }
    limits = "limits.max_load = 100\nlimits.idle_s = 900\n"
    toml = limits + _build_stt_1b_config(context.directory, batch_size=4)
    with context.create_gateway(toml) as server, ExitStack() as stack:
        sockets = _open_websockets(stack, server, 4)
        for _ in range(load_bundled_section("stt-1b")["model"]["transformer"]["context"] // 50):
            _measure_frame_rate(sockets, 48)
        for stream_count in (1, 4):
            peer_toml = _build_stt_1b_config(context.directory, batch_size=stream_count)
            with context.create_moshi_server(peer_toml) as peer:
                medians = measure_interleaved(
                    3,
                    ours=lambda _, stream_count=stream_count: _measure_frame_rate(sockets[:stream_count], 20),
                    peer=partial(_measure_peer_frame_rate, peer, stream_count),
                )
                details = {"moshi-server": medians["peer"], "moshi": moshi_rates[stream_count]}
                peer_name = max(details, key=details.__getitem__)
                details["peak_mb"] = {
                    "ours": get_peak_megabytes(server),
                    "moshi-server": get_peak_megabytes(peer),
                }
            label = f"BatchedAsr at stt-1b, {stream_count} stream{'s' * (stream_count > 1)}"
            yield Measurement(
                label, "frames/s", medians["ours"], details[peer_name], peer_name, target=3, details=details
            )


def measure_stt_batch_size(context: BenchmarkContext) -> Iterator[Measurement]:
    with ExitStack() as stack:
        sockets = {}
        for batch_size in (64, 1):
            server = Worker(
                context.directory / f"size{batch_size}",
                _build_stt_1b_config(context.directory, batch_size=batch_size),
                args=["--cpu"],
            )
            sockets[f"size{batch_size}"] = _open_websockets(stack, stack.enter_context(server), 1)
        medians = measure_interleaved(
            5,
            **{
                name: lambda _, server_sockets=server_sockets: _measure_frame_rate(server_sockets, 15)
                for name, server_sockets in sockets.items()
            },
        )
    yield Measurement(
        "One stream on batch_size 64", "frames/s", *medians.values(), "batch_size 1", target=0.9
    )


def measure_stt_live(context: BenchmarkContext) -> Iterator[Measurement]:
    workload = partial(workloads.create_stt_workload, path=ASR_PATH, frames=FRAMES, measure_final_words=False)
    for name, int8 in (("default precision", False), ("int8", True)):
        with context.create_gateway(
            _build_stt_1b_config(context.directory, batch_size=4, int8=int8)
        ) as server:
            max_streams, details = measure_max_streams(
                partial(run_metered_trial, server, workload), context.seconds, 2, 4
            )
        yield Measurement(
            f"BatchedAsr at stt-1b, live streams held, {name}", "streams", max_streams, details=details
        )
