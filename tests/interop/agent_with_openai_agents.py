import asyncio

import agents
from caller import Caller

agents.set_tracing_disabled(True)


async def main():
    caller, errors = Caller(), []
    runner, model_config = (caller.example_globals[name] for name in ("runner", "model_config"))
    async with await runner.run(model_config=model_config) as session:

        async def read_events():
            async for event in session:
                if event.type == "audio":
                    caller.record_audio()
                elif event.type == "error":
                    errors.append(event.error)

        reader = asyncio.create_task(read_events())
        async for chunk in caller.iter_chunks():
            await session.send_audio(chunk)
        assert not reader.done(), reader.result()
        reader.cancel()
    assert not errors, errors


asyncio.run(main())
