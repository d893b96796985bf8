"""Turns a reply into the items and events of a response."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing

from gateway.errors import GatewayError
from gateway.services.conversation.events import (
    CancelReason,
    OutputAudio,
    OutputItemDone,
    OutputItemStarted,
    OutputText,
    Response,
    ResponseEvent,
)
from gateway.services.conversation.history import Item
from gateway.services.conversation.reply import Reply, ReplyText
from gateway.streams import SAMPLE_RATE, Audio
from gateway.utils.asyncio_utils import run_until_first_complete
from gateway.utils.ids import generate_id


class ResponseRunner:
    def __init__(
        self,
        response: Response,
        emit: Callable[[ResponseEvent], Awaitable[None]],
        speech_end_time: float | None,
    ) -> None:
        """`speech_end_time` is that of the turn that the response answers, if there is one."""
        self.response = response
        self.done_event = asyncio.Event()  # set by the owner, after `ResponseDone`
        self._emit, self._speech_end_time = emit, speech_end_time
        self._cancel_event = asyncio.Event()

    def cancel(self, reason: CancelReason) -> None:
        if self.response.status == "in_progress":
            self.response.status, self.response.reason = "cancelled", reason
            self._cancel_event.set()

    async def run(self, start_reply: Callable[[], Awaitable[Reply]]) -> None:
        """Give the response its final status, and finish its items."""
        response = self.response

        async def wait_for_cancellation() -> None:
            await self._cancel_event.wait()

        try:
            await run_until_first_complete(wait_for_cancellation(), self._forward_reply(start_reply))
        except GatewayError as error:
            response.status, response.error = "failed", error
        if response.items and response.items[-1].status == "in_progress":
            await self._finish_item(is_complete=False)

    async def _forward_reply(self, start_reply: Callable[[], Awaitable[Reply]]) -> None:
        response = self.response
        with closing(await start_reply()) as reply:
            async for event in reply.iter_events():
                if response.status != "in_progress":
                    return
                await self._forward_event(event, reply)
        completion = reply.completion
        if response.status != "in_progress":
            return
        response.usage = completion.usage
        match completion.finish_reason:
            case "length":
                response.status, response.reason = "incomplete", "max_output_tokens"
            case "content_filter":
                response.status, response.reason = "incomplete", "content_filter"
            case _:
                response.status = "completed"
        if response.items:
            await self._finish_item(is_complete=response.status == "completed")
        for call in completion.tool_calls if response.status == "completed" else []:
            # Some servers give no id, or repeat one, so each call gets its own.
            item = Item("function_call", call_id=generate_id("call"), name=call.name)
            await self._start_item(item)
            item.text = call.arguments or "{}"
            await self._emit(OutputText(response, item.text))
            await self._finish_item(is_complete=True)

    async def _forward_event(self, event: ReplyText | Audio, reply: Reply) -> None:
        response = self.response
        if not response.items:
            await self._start_item(Item("assistant", is_audio=response.has_audio))
        item = response.items[0]
        if isinstance(event, Audio) == response.has_audio and not response.stage_seconds:
            self._measure_stages(reply)
        if isinstance(event, Audio):
            item.audio_seconds += len(event.pcm) / SAMPLE_RATE
            await self._emit(OutputAudio(response, event.pcm))
        else:
            item.text += event.text
            if item.is_audio:
                item.word_ends.append(
                    (item.audio_seconds if event.end is None else event.end, len(item.text))
                )
            await self._emit(OutputText(response, event.text, event.start))

    def _measure_stages(self, reply: Reply) -> None:
        """The last stage is the time for which a finished output waited for the end of the turn."""
        now = time.monotonic()
        previous = self._speech_end_time or reply.start_time
        end_times = {
            "transcription": reply.start_time,
            "llm": reply.first_token_time,
            "speech": reply.first_output_time,
            "end_of_turn": now,
        }
        for stage, end_time in end_times.items():
            self.response.stage_seconds[stage] = seconds = max((end_time or now) - previous, 0.0)
            previous += seconds

    async def _start_item(self, item: Item) -> None:
        item.status = "in_progress"
        self.response.items.append(item)
        await self._emit(OutputItemStarted(self.response, item))

    async def _finish_item(self, *, is_complete: bool) -> None:
        item = self.response.items[-1]
        item.status = "completed" if is_complete else "incomplete"
        await self._emit(OutputItemDone(self.response, item))
