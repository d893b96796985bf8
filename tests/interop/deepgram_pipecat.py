import asyncio
import json
import sys
from pathlib import Path

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.workers.runner import WorkerRunner

example, pcm = sys.argv[1], Path(sys.argv[2]).read_bytes()
SAMPLE_RATE, FRAME_BYTES = 24_000, 960


async def main():
    """Speak two turns in real time on one connection. Pipecat ends each with Finalize."""
    namespace, results, errors = {}, asyncio.Queue(), []
    exec(example, namespace)
    params = PipelineParams(audio_in_sample_rate=SAMPLE_RATE)
    worker = PipelineWorker(Pipeline([namespace["stt"]]), params=params, enable_rtvi=False)
    worker.set_reached_downstream_filter((frames.TranscriptionFrame,))
    started = asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_frame_reached_downstream", lambda _, frame: results.put_nowait(frame))
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame.error))

    async def speak_turn():
        await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
        for offset in range(0, len(pcm), FRAME_BYTES):
            await worker.queue_frame(
                frames.InputAudioRawFrame(pcm[offset : offset + FRAME_BYTES], SAMPLE_RATE, 1)
            )
            await asyncio.sleep(0.02)
        await worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        frame = await results.get()
        assert frame.finalized and frame.result.from_finalize, frame
        return frame.text

    runner = WorkerRunner()
    await runner.add_workers(worker)
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        tasks.create_task(runner.run())
        await started.wait()
        transcripts = {"first turn": await speak_turn(), "second turn": await speak_turn()}
        await worker.stop_when_done()
    assert not errors, errors
    print(json.dumps(transcripts))


asyncio.run(main())
