"""Pipecat's default pipeline on its own local services. It runs in the interpreter of `make interop`.

Arguments: the chat server's URL, a CTranslate2 Whisper directory and a Piper voice. Each input line is a
16 kHz PCM file and the end of its speech. Each output line has the times of its events, from that end.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.workers.runner import WorkerRunner

_SAMPLE_RATE, _CHUNK_BYTES, _CHUNK_SECONDS = 16_000, 640, 0.02
_TIMEOUT_SECONDS = 10


async def _play_turn(worker: PipelineWorker, events: list, pcm: bytes, speech_end: float) -> dict:
    """Return once a reply has been synthesized for an end of turn after `speech_end`."""
    events.clear()
    start_time, index = time.monotonic(), 0
    end_time = start_time + speech_end
    while time.monotonic() < end_time + _TIMEOUT_SECONDS:
        await asyncio.sleep(start_time + (index + 1) * _CHUNK_SECONDS - time.monotonic())
        chunk = pcm[index * _CHUNK_BYTES : (index + 1) * _CHUNK_BYTES].ljust(_CHUNK_BYTES, b"\0")
        await worker.queue_frame(frames.InputAudioRawFrame(chunk, _SAMPLE_RATE, 1))
        index += 1
        names = [name for name, event_time in events if event_time > end_time]
        if "turn_end" in names and "done" in names[names.index("turn_end") :]:
            break
    return {
        name: [when - end_time for other, when in events if other == name] for name in ("turn_end", "audio")
    }


async def main(chat_url: str, whisper_directory: str, voice_path: Path) -> None:
    logger.remove()
    logger.add(sys.stderr, level="ERROR")
    stt = WhisperSTTService(
        device="cpu", compute_type="int8", settings=WhisperSTTService.Settings(model=whisper_directory)
    )
    llm = OpenAILLMService(
        base_url=chat_url, api_key="unused", settings=OpenAILLMService.Settings(model="scripted")
    )
    tts = PiperTTSService(
        download_dir=voice_path.parent, settings=PiperTTSService.Settings(voice=voice_path.stem)
    )
    aggregators = LLMContextAggregatorPair(
        LLMContext(), user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
    )
    pipeline = Pipeline([stt, aggregators.user(), llm, tts, aggregators.assistant()])
    params = PipelineParams(audio_in_sample_rate=_SAMPLE_RATE, audio_out_sample_rate=24_000)
    worker = PipelineWorker(pipeline, params=params, enable_rtvi=False, idle_timeout_secs=None)
    names = {frames.TTSAudioRawFrame: "audio", frames.TTSStoppedFrame: "done"}
    worker.set_reached_downstream_filter(tuple(names))
    events: list[tuple[str, float]] = []

    @aggregators.user().event_handler("on_user_turn_stopped")
    async def record_turn_end(*_) -> None:
        events.append(("turn_end", time.monotonic()))

    @worker.event_handler("on_frame_reached_downstream")
    async def record_frame(_, frame) -> None:
        events.append((names[type(frame)], time.monotonic()))

    @worker.event_handler("on_pipeline_started")
    async def serve_input(*_) -> None:
        while line := await asyncio.to_thread(sys.stdin.readline):
            path, speech_end = json.loads(line)
            pcm = await asyncio.to_thread(Path(path).read_bytes)
            print(json.dumps(await _play_turn(worker, events, pcm, speech_end)), flush=True)
        await worker.cancel()

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], Path(sys.argv[3])))
