import asyncio
import json
import sys

from livekit import rtc
from livekit.agents import stt
from livekit.agents.utils import http_context
from livekit.plugins import openai

example, url, sentence = sys.argv[1:]


async def transcribe_stream(stt_service, frame):
    async with stt_service.stream() as stream:
        stream.push_frame(frame)
        stream.push_frame(rtc.AudioFrame.create(frame.sample_rate, 1, 2 * frame.sample_rate))
        async for event in stream:
            if event.type == stt.SpeechEventType.FINAL_TRANSCRIPT:
                return event.alternatives[0].text
    return ""


async def main():
    transcripts, namespace = {}, {}
    async with http_context.open():
        exec(example, namespace)
        tts_services = {"sse": namespace["tts"], "chunked": openai.TTS(**namespace["server"], model="tts-1")}
        for name, tts_service in tts_services.items():
            frame = await tts_service.synthesize(sentence).collect()
            transcripts[f"{name}, realtime"] = await transcribe_stream(namespace["stt"], frame)
            for model in ("gpt-4o-mini-transcribe", "whisper-1"):
                event = await openai.STT(**namespace["server"], model=model).recognize(frame)
                transcripts[f"{name}, {model}"] = event.alternatives[0].text
        await namespace["stt"].aclose()
    print(json.dumps(transcripts))


asyncio.run(main())
