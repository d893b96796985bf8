import asyncio
import json
import sys
from pathlib import Path

from livekit import rtc
from livekit.agents.stt import SpeechEventType
from livekit.agents.utils import http_context

example, pcm = sys.argv[1], Path(sys.argv[2]).read_bytes()
SAMPLE_RATE = 24_000


async def transcribe_stream(service, frame, is_flushed):
    """The turn ends by Finalize if `is_flushed`, and otherwise by the server's endpointing."""
    events = []
    async with service.stream() as stream:
        stream.push_frame(frame)
        if is_flushed:
            stream.flush()
        else:
            stream.push_frame(rtc.AudioFrame.create(SAMPLE_RATE, 1, SAMPLE_RATE))
        async for event in stream:
            events.append(event)
            if event.type == SpeechEventType.END_OF_SPEECH:
                break
    assert any(event.type == SpeechEventType.START_OF_SPEECH for event in events), events
    finals = [event.alternatives[0] for event in events if event.type == SpeechEventType.FINAL_TRANSCRIPT]
    assert all(final.words and final.end_time > final.start_time for final in finals), finals
    return " ".join(final.text for final in finals)


async def main():
    frame, namespace = rtc.AudioFrame(pcm, SAMPLE_RATE, 1, len(pcm) // 2), {}
    async with http_context.open(), asyncio.timeout(60):
        exec(example, namespace)
        service = namespace["stt"]
        transcripts = {
            "endpoint": await transcribe_stream(service, frame, is_flushed=False),
            "finalize": await transcribe_stream(service, frame, is_flushed=True),
            "prerecorded": (await service.recognize(frame)).alternatives[0].text,
        }
    print(json.dumps(transcripts))


asyncio.run(main())
