"""Prometheus metrics: moshi-server's under its exact names, and the `gateway_*` series."""

import asyncio
import re
from functools import partial
from typing import Literal

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from gateway.streams import StreamOptions, Task
from gateway.supervisor.latency import FinalTextMeter, FirstAudioMeter, LatencyMeter

disable_created_metrics()  # type: ignore[no-untyped-call]

# The prefix of moshi-server's metrics for each of its module types.
_METRIC_FAMILIES = {"BatchedAsr": "asr", "PyBatchedAsr": "asr", "Py": "py", "PyPost": "py_post"}
_STEP_BUCKETS = (0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08)
_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 5, 10, 30, 60, 300, 1800)
# The name and buckets of each family's histogram.
_STEP_DURATION_HISTOGRAMS = {
    "asr": ("asr_model_step_duration", _STEP_BUCKETS),
    "py": ("py_model_step_duration", (0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.08)),
    "py_post": ("py_post_model_duration", _STEP_BUCKETS),
}
_CONNECTION_STEP_HISTOGRAMS = {
    "asr": ("asr_connection_num_steps", (2, 25, 125, 250, 500, 750, 1125, 1500, 2250, 3000, 4500)),
    "py": ("py_model_connection_num_steps", (2, 25, 62.5, 125, 250, 500, 750)),
}
_COUNTER_DESCRIPTIONS = {
    "asr_connect": "Speech-to-text streams opened.",
    "py_connect": "Text-to-speech streams opened.",
    "py_post_connect": "Requests to PyPost modules.",
    "py_total_steps": "Calls of a Py script.",
    "py_active_steps": "Calls of a Py script in which a slot advanced.",
    "py_missing_words_steps": "Slots of a Py call that waited for words.",
    "py_could_have_run_steps": "Slots of a Py call that had words.",
}
# prometheus_client ends every counter's name with _total; moshi-server's dashboards expect none.
_TOTAL_SUFFIX = re.compile(rf"\b({'|'.join(_COUNTER_DESCRIPTIONS)})_total\b".encode())
# It also writes le="125.0" for moshi-server's le="125", which is a different series in Prometheus 2.
_INTEGER_BUCKET = re.compile(rb'(le="\d+)\.0"')


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.counters = {
            name: Counter(name, description, ["handler"], registry=registry).labels("all")
            for name, description in _COUNTER_DESCRIPTIONS.items()
        }
        self.open_channels = {
            family: Gauge(f"{family}_open_channels", "Open streams.", ["handler"], registry=registry).labels(
                "all"
            )
            for family in _CONNECTION_STEP_HISTOGRAMS
        }
        self.step_durations = {
            family: Histogram(name, "Seconds a model step took.", buckets=buckets, registry=registry)
            for family, (name, buckets) in _STEP_DURATION_HISTOGRAMS.items()
        }
        self.connection_steps = {
            family: Histogram(name, "Frames of audio in a stream.", buckets=buckets, registry=registry)
            for family, (name, buckets) in _CONNECTION_STEP_HISTOGRAMS.items()
        }
        self.up = Gauge("gateway_module_up", "1 while the module serves.", ["module"], registry=registry)
        self.slots = Gauge("gateway_slots", "Slots of the module.", ["module"], registry=registry)
        self.used_slots = Gauge("gateway_slots_used", "Slots in use.", ["module"], registry=registry)
        self.rejected = Counter("gateway_refused", "Streams refused for load.", ["module"], registry=registry)
        self.restarts = Counter("gateway_restarts", "Engine processes lost.", ["module"], registry=registry)
        self.redis_up = Gauge("gateway_redis_up", "1 while rooms reach Redis.", ["module"], registry=registry)
        self._key_registry = key_registry = CollectorRegistry()  # served only to requests with an API key
        self.key_streams = Gauge("gateway_key_streams", "Streams of the key.", ["key"], registry=key_registry)
        self.key_rejected = Counter(
            "gateway_key_refused", "Streams over its limit.", ["key"], registry=key_registry
        )
        self.key_audio_seconds = Counter(
            "gateway_key_audio_seconds", "Audio in and out.", ["key"], registry=key_registry
        )
        self.spool_bytes = Gauge("gateway_spool_bytes", "Bytes of uploads in progress.", registry=registry)
        tasks = Gauge("gateway_tasks", "Tasks of the server's event loop.", registry=registry)
        tasks.set_function(lambda: len(asyncio.all_tasks()))
        ProcessCollector(registry=registry)
        self.step_seconds = Histogram(
            "gateway_step_seconds",
            "Seconds a step or job took.",
            ["module"],
            buckets=(0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12),
            registry=registry,
        )
        self.conversations = Gauge(
            "gateway_agent_conversations", "Open conversations.", ["module"], registry=registry
        )
        self.agent_responses = Counter(
            "gateway_agent_responses", "Responses by final status.", ["module", "status"], registry=registry
        )
        self.agent_speculations = Counter(
            "gateway_agent_speculations",
            "Replies begun in a pause.",
            ["module", "outcome"],
            registry=registry,
        )
        self.agent_stage_seconds = Histogram(
            "gateway_agent_stage_seconds",
            "Seconds that each stage added to the time from the end of speech to the reply.",
            ["module", "stage"],
            buckets=(0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.2, 1.6, 2.4, 4, 8),
            registry=registry,
        )
        self.requests = Counter(
            "gateway_requests",
            "Requests and WebSocket upgrades.",
            ["route", "method", "status"],
            registry=registry,
        )
        create_histogram = partial(Histogram, buckets=_LATENCY_BUCKETS, registry=registry)
        self.request_seconds = create_histogram(
            "gateway_request_seconds", "Seconds until an HTTP response ended.", ["route", "method"]
        )
        self.queue_wait_seconds = create_histogram(
            "gateway_queue_wait_seconds", "Seconds of waiting for a slot or a worker.", ["module", "queue"]
        )
        self.first_audio_seconds = create_histogram(
            "gateway_first_audio_seconds",
            "Seconds from a stream's first text to its first audio.",
            ["module"],
        )
        self.final_text_seconds = create_histogram(
            "gateway_final_text_seconds", "Seconds from the end of live speech to its final text.", ["module"]
        )

    def clear_module_states(self) -> None:
        """A module that was removed must not look down."""
        self.up.clear()
        self.slots.clear()

    def render_text(self, *, include_keys: bool) -> bytes:
        """Return the Prometheus text. `include_keys` adds the series that are labeled by API key name."""
        text = _INTEGER_BUCKET.sub(rb'\1"', _TOTAL_SUFFIX.sub(rb"\1", generate_latest(self._registry)))
        return text + generate_latest(self._key_registry) if include_keys else text


class ModuleMetrics:
    """Records one module's activity, under its own name and in the shared metrics of its family."""

    def __init__(self, metrics: Metrics, name: str, moshi_type: str) -> None:
        self._metrics = metrics
        self._name = name
        self._family = _METRIC_FAMILIES.get(moshi_type, "")
        self._rejected = metrics.rejected.labels(name)
        self._restarts = metrics.restarts.labels(name)
        self._used_slots = metrics.used_slots.labels(name)
        self._step_seconds = metrics.step_seconds.labels(name)

    def set_module_state(self, is_up: bool, slot_count: int) -> None:
        self._metrics.up.labels(self._name).set(is_up)
        self._metrics.slots.labels(self._name).set(slot_count)

    def set_redis_up(self, is_up: bool) -> None:
        self._metrics.redis_up.labels(self._name).set(is_up)

    def record_rejection(self) -> None:
        self._rejected.inc()

    def record_restart(self) -> None:
        self._restarts.inc()

    def record_queue_wait(self, queue: Literal["slot", "worker"], seconds: float) -> None:
        self._metrics.queue_wait_seconds.labels(self._name, queue).observe(seconds)

    def create_latency_meter(self, task: Task, request: object) -> LatencyMeter | None:
        """`request` opens the stream. The latency of an upload is that of its HTTP request."""
        if not isinstance(request, StreamOptions):
            return None
        if task == "tts":
            return FirstAudioMeter(self._metrics.first_audio_seconds.labels(self._name).observe)
        if task == "stt" and request.live:
            return FinalTextMeter(
                self._metrics.final_text_seconds.labels(self._name).observe, request.sample_rate
            )
        return None

    def record_stream_opened(self) -> None:
        self._used_slots.inc()
        if self._family:
            self._metrics.counters[f"{self._family}_connect"].inc()
        if gauge := self._metrics.open_channels.get(self._family):
            gauge.inc()

    def record_stream_closed(self, frame_count: int) -> None:
        self._used_slots.dec()
        if gauge := self._metrics.open_channels.get(self._family):
            gauge.dec()
            self._metrics.connection_steps[self._family].observe(frame_count)

    def record_step(self, seconds: float, counter_increments: dict[str, int]) -> None:
        self._step_seconds.observe(seconds)
        if histogram := self._metrics.step_durations.get(self._family):
            histogram.observe(seconds)
        for name, increment in counter_increments.items():
            self._metrics.counters[name].inc(increment)
