import asyncio

from caller import SAMPLE_RATE, Caller
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.llm_service import FunctionCallParams
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

caller = Caller()


class Speaker(BaseOutputTransport):
    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        caller.record_audio()
        await asyncio.sleep(frame.num_frames / frame.sample_rate)
        return True


async def get_weather(params: FunctionCallParams, city: str):
    """Return the weather in a city.

    Args:
        city: Its name.
    """
    await params.result_callback(f"It is sunny in {city}.")


async def main():
    context = LLMContext([{"role": "developer", "content": "Greet the caller."}], tools=[get_weather])
    aggregators, errors = LLMContextAggregatorPair(context), []
    speaker = Speaker(TransportParams(audio_out_enabled=True))
    pipeline = Pipeline([aggregators.user(), caller.example_globals["llm"], speaker, aggregators.assistant()])
    params = PipelineParams(audio_in_sample_rate=SAMPLE_RATE, audio_out_sample_rate=SAMPLE_RATE)
    worker = PipelineWorker(pipeline, params=params, enable_rtvi=False)

    @worker.event_handler("on_pipeline_started")
    async def run_call(*_):
        try:
            await worker.queue_frame(frames.LLMRunFrame())
            await asyncio.sleep(3)
            async for chunk in caller.iter_chunks():
                await worker.queue_frame(frames.InputAudioRawFrame(chunk, SAMPLE_RATE, 1))
        finally:
            await worker.cancel()

    @worker.event_handler("on_pipeline_error")
    async def record_error(_, frame):
        errors.append(frame.error)

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()
    assert not errors, errors


asyncio.run(main())
