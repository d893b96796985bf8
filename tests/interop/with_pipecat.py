import asyncio
import json
import sys

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.services.openai import stt, tts
from pipecat.workers.runner import WorkerRunner

example, url, sentence = sys.argv[1:]
SAMPLE_RATE = 24_000


async def run_pipeline(service, inputs, final_frame_type):
    """Return the output frames of a one-service pipeline, up to the first of `final_frame_type`."""
    params = PipelineParams(audio_in_sample_rate=SAMPLE_RATE, audio_out_sample_rate=SAMPLE_RATE)
    worker = PipelineWorker(Pipeline([service]), params=params, enable_rtvi=False)
    worker.set_reached_downstream_filter((frames.Frame,))
    outputs, errors = [], []

    @worker.event_handler("on_pipeline_started")
    async def queue_inputs(*_):
        await asyncio.sleep(2)  # a realtime service drops frames until its session is configured
        for frame in inputs:
            await worker.queue_frame(frame)
            await asyncio.sleep(0.01)

    @worker.event_handler("on_frame_reached_downstream")
    async def collect_frame(_, frame):
        outputs.append(frame)
        if isinstance(frame, final_frame_type):
            await worker.stop_when_done()

    @worker.event_handler("on_pipeline_error")
    async def record_error(_, frame):
        errors.append(frame.error)
        await worker.cancel()

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()
    assert not errors, errors
    return outputs


async def synthesize_sentence(service):
    outputs = await run_pipeline(service, [frames.TTSSpeakFrame(sentence)], frames.TTSStoppedFrame)
    return b"".join(frame.audio for frame in outputs if isinstance(frame, frames.TTSAudioRawFrame))


async def transcribe_audio(service, pcm):
    audio = [
        frames.InputAudioRawFrame(pcm[offset : offset + 960], SAMPLE_RATE, 1)
        for offset in range(0, len(pcm), 960)
    ]
    inputs = [frames.VADUserStartedSpeakingFrame(), *audio, frames.VADUserStoppedSpeakingFrame()]
    outputs = await run_pipeline(service, inputs, frames.TranscriptionFrame)
    return " ".join(frame.text for frame in outputs if isinstance(frame, frames.TranscriptionFrame))


async def main():
    namespace = {}
    exec(example, namespace)
    connection_options = {"base_url": url, "api_key": namespace["key"]}
    pcm = await synthesize_sentence(namespace["tts"])
    transcripts = {
        "http, realtime": await transcribe_audio(namespace["stt"], pcm),
        "http, file": await transcribe_audio(stt.OpenAISTTService(**connection_options), pcm),
    }
    if realtime := getattr(tts, "OpenAIRealtimeTTSService", None):  # a recent addition
        pcm = await synthesize_sentence(realtime(base_url=f"ws{url[4:]}/realtime", api_key=namespace["key"]))
        transcripts["realtime, file"] = await transcribe_audio(
            stt.OpenAISTTService(**connection_options), pcm
        )
    print(json.dumps(transcripts))


asyncio.run(main())
