import asyncio
import time

from caller import SAMPLE_RATE, Caller
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.utils import http_context
from livekit.agents.voice import io

caller = Caller()


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="microphone")
        self.frames = asyncio.Queue()

    async def __anext__(self):
        return await self.frames.get()


class Speaker(io.AudioOutput):
    def __init__(self):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self._start_time, self._seconds, self._timer = None, 0.0, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        caller.record_audio()
        if self._start_time is None:
            self._start_time, self._seconds = time.time(), 0.0
            self.on_playback_started(created_at=self._start_time)
        self._seconds += frame.duration

    def flush(self):
        super().flush()
        if self._start_time and not self._timer:
            delay = self._start_time + self._seconds - time.time()
            self._timer = asyncio.get_running_loop().call_later(delay, self._finish_playback, False)

    def clear_buffer(self):
        if self._start_time:
            self._finish_playback(True)

    def _finish_playback(self, is_interrupted):
        if self._timer:
            self._timer.cancel()
        position = min(time.time() - self._start_time, self._seconds)
        self._start_time = self._timer = None
        self.on_playback_finished(playback_position=position, interrupted=is_interrupted)


@function_tool
async def get_weather(city: str) -> str:
    """Return the weather in a city."""
    return f"It is sunny in {city}."


async def main():
    async with http_context.open():
        errors = []
        session = AgentSession(
            llm=caller.example_globals["llm"],
            vad=None,
            turn_handling={"turn_detection": "realtime_llm"},
            aec_warmup_duration=None,
        )
        session.on("error", errors.append)
        session.input.audio, session.output.audio = (microphone := Microphone()), Speaker()
        await session.start(Agent(instructions="Be brief.", tools=[get_weather]), record=False)
        async for chunk in caller.iter_chunks():
            microphone.frames.put_nowait(rtc.AudioFrame(chunk, SAMPLE_RATE, 1, len(chunk) // 2))
        await session.aclose()
    assert not errors, errors


asyncio.run(main())
