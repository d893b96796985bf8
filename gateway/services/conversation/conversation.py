"""One conversation: it connects the caller's turns, the history and the responses."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import replace

from gateway.errors import BadInput, TooManyContextsError
from gateway.services.conversation.agent import Agent
from gateway.services.conversation.chat_client import ChatRequest
from gateway.services.conversation.events import (
    ConversationEvent,
    IdleTimeoutReached,
    OutputAudio,
    OutputItemStarted,
    PlaybackInterrupted,
    Response,
    ResponseDone,
    ResponseEvent,
    ResponseStarted,
)
from gateway.services.conversation.history import History, Item, build_messages, select_context
from gateway.services.conversation.options import ConversationOptions, ResponseOptions
from gateway.services.conversation.playback import PlaybackTracker
from gateway.services.conversation.reply import Reply, ReplyRequest
from gateway.services.conversation.reservations import SlotReservations, open_reservations
from gateway.services.conversation.response_runner import ResponseRunner
from gateway.services.conversation.speculation import ReplySpeculator
from gateway.services.turns.detector import TurnDetector
from gateway.services.turns.events import (
    Turn,
    TurnCommitted,
    TurnEvent,
    TurnPaused,
    TurnResumed,
    TurnStarted,
    TurnTranscribed,
)
from gateway.streams import SAMPLE_RATE, Pcm
from gateway.text.transcript import add_leading_space
from gateway.utils.asyncio_utils import TaskScope, open_task_scope

_MAX_ACTIVE_RESPONSES = 8
_SILENCE_TEXT = "(The user has not replied.)"

type ConversationEventHandler = Callable[[ConversationEvent], Awaitable[None]]


class ResponseNotActiveError(BadInput):
    code = "response_cancel_not_active"

    def __init__(self) -> None:
        # LiveKit cancels at every barge-in, and ignores the error only if its message has this prefix.
        super().__init__("Cancellation failed: there is no active response", "response_id")


class ActiveResponseError(BadInput):
    code = "conversation_already_has_active_response"


@asynccontextmanager
async def open_conversation(
    agent: Agent, options: ConversationOptions, emit: ConversationEventHandler, *, is_duplex: bool = False
) -> AsyncIterator[Conversation]:
    """Raise `GatewayError` unless there is a slot in every module that it needs.

    `is_duplex`: the output is played at the pace of the input audio, and not by the wall clock.
    """
    with agent.admit_conversation(), open_reservations(agent.stt.limits.idle_s) as reservations:
        async with open_task_scope() as scope:
            scope.start_task(reservations.release_when_idle())
            with closing(Conversation(agent, scope, reservations, options, emit, is_duplex)) as conversation:
                await conversation.set_options(options)
                yield conversation


class Conversation:
    def __init__(
        self,
        agent: Agent,
        scope: TaskScope,
        reservations: SlotReservations,
        options: ConversationOptions,
        emit: ConversationEventHandler,
        is_duplex: bool,
    ) -> None:
        self.history = History()
        self._agent, self._scope, self._reservations, self._emit = agent, scope, reservations, emit
        self.turns = TurnDetector(
            agent.models,
            scope,
            self._handle_turn_event,
            options.input,
            reports_pauses=True,
            needs_word_to_start=lambda: bool(self._main_runner or self._playback.remaining_seconds),
        )
        get_input_seconds = lambda: self.turns.input_seconds  # noqa: E731
        self._playback = PlaybackTracker(
            get_input_seconds if is_duplex else time.monotonic, get_input_seconds
        )
        self._speculator = ReplySpeculator(agent, scope)
        self._runners: dict[str, ResponseRunner] = {}
        self._transcribing_items: dict[Turn, Item] = {}
        self._transcribed_event = asyncio.Event()  # set while `_transcribing_items` is empty
        self._transcribed_event.set()
        self._unanswered_turn: Turn | None = None
        self._idle_task: asyncio.Task[None] | None = None
        self._options = options

    @property
    def _main_runner(self) -> ResponseRunner | None:
        return next((runner for runner in self._runners.values() if runner.response.is_in_conversation), None)

    async def set_options(self, options: ConversationOptions) -> None:
        """Raise `GatewayError`, and change nothing, if they need a module that has no free slot."""
        agent, speech = self._agent, options.response.speech
        recognizer = await agent.models.select_recognizer(
            options.input.model, options.input.stream, agent.stt
        )
        modules = [recognizer, speech.module.latest] if speech else [recognizer]
        for module in modules:
            await module.wait_until_ready()
        self._reservations.reserve_modules(modules)
        self._options, self.turns.options = options, replace(options.input, model=recognizer.name)

    async def add_audio(self, pcm: Pcm) -> None:
        self._reservations.record_use()
        await self.turns.add_audio(pcm)

    async def transcribe_item(self, item: Item, pcm: Pcm) -> None:
        """Give a user's item of the history the transcript of `pcm`, which has the input's sample rate."""
        self._reservations.record_use()
        self._begin_transcription(turn := Turn(item.id), item)
        await self.turns.transcribe_clip(turn, pcm)

    def truncate_item(self, item_id: str, played_seconds: float) -> None:
        item = self.history.get_item(item_id, "truncate")
        if not (item.kind == "assistant" and item.is_audio):
            raise BadInput("item_id: only the assistant's audio can be truncated", "item_id")
        item.played_seconds = played_seconds
        self._playback.stop()

    async def create_response(
        self, response: Response, options: ResponseOptions, input_items: Sequence[Item] | None = None
    ) -> None:
        """`input_items` replace the history as the context."""
        if response.is_in_conversation and (runner := self._main_runner):
            raise ActiveResponseError(f"response {runner.response.id} is in progress; cancel it or wait")
        if len(self._runners) >= _MAX_ACTIVE_RESPONSES and not response.is_in_conversation:
            raise TooManyContextsError(f"at most {_MAX_ACTIVE_RESPONSES} responses may be in progress")
        self._reservations.record_use()
        speech_end_time = None
        if response.is_in_conversation:
            self._cancel_idle_timeout()
            last_turn = next(reversed(self._transcribing_items), self._unanswered_turn)
            speech_end_time, self._unanswered_turn = last_turn.speech_end_time if last_turn else None, None
        runner = ResponseRunner(response, self._handle_response_event, speech_end_time)
        self._runners[response.id] = runner
        await self._emit(ResponseStarted(response))
        self._scope.start_task(self._run_response(runner, options, input_items))

    async def cancel_response(self, response_id: str | None) -> None:
        """None selects the conversation's own response."""
        if not (runner := self._runners.get(response_id) if response_id else self._main_runner):
            raise ResponseNotActiveError
        runner.cancel("client_cancelled")
        await runner.done_event.wait()

    def close(self) -> None:
        self.turns.close()

    def _build_request(self, options: ResponseOptions, items: Sequence[Item]) -> ReplyRequest:
        if options.limits_context:
            items = select_context(items, self._agent.config.history_characters)
        chat = ChatRequest(
            build_messages(options.instructions, items), options.tool_fields, options.max_tokens
        )
        return ReplyRequest(chat, options.speech)

    async def _run_response(
        self, runner: ResponseRunner, options: ResponseOptions, input_items: Sequence[Item] | None
    ) -> None:
        response, metrics, name = runner.response, self._agent.metrics, self._agent.name

        async def start_reply() -> Reply:
            await self._transcribed_event.wait()
            items = self.history.items if input_items is None else input_items
            request = self._build_request(options, items)
            if response.is_in_conversation:
                self._unanswered_turn = None
                return self._speculator.take_reply(request)
            if options.speech:
                self._speculator.discard_reply()  # it would hold the voice's slot
            return Reply(self._agent, self._scope, request)

        await runner.run(start_reply)
        metrics.agent_responses.labels(name, response.status).inc()
        for stage, seconds in response.stage_seconds.items():
            metrics.agent_stage_seconds.labels(name, stage).observe(seconds)
        del self._runners[response.id]
        await self._emit(ResponseDone(response))
        runner.done_event.set()
        if response.is_in_conversation and response.reason != "turn_detected":
            self._start_idle_timeout()
            await self._answer_turn()

    async def _handle_response_event(self, event: ResponseEvent) -> None:
        match event:
            case OutputItemStarted(response, item) if response.is_in_conversation:
                self.history.add_item(item)
            case OutputAudio(response, pcm):
                self._playback.add_audio(response.items[-1], len(pcm) / SAMPLE_RATE)
        await self._emit(event)

    async def _handle_turn_event(self, event: TurnEvent) -> None:
        match event:
            case TurnStarted():
                await self._interrupt_agent(event)
                return
            case TurnPaused(_, text):
                if self._options.creates_responses and not (self._main_runner or self._transcribing_items):
                    items = [*self.history.items, Item("user", text)]
                    self._speculator.start_reply(self._build_request(self._options.response, items))
                return
            case TurnResumed():
                self._speculator.discard_reply()
                return
            case TurnCommitted(turn):
                self.history.add_item(item := Item("user", id=turn.id, is_audio=True))
                self._begin_transcription(turn, item)
            case TurnTranscribed(turn):
                self._finish_transcription(turn)
        await self._emit(event)
        if isinstance(event, TurnTranscribed):
            await self._answer_turn()

    async def _interrupt_agent(self, event: TurnStarted) -> None:
        self._cancel_idle_timeout()
        if not self._options.interrupts_responses:
            await self._emit(event)
            return
        if runner := self._main_runner:
            runner.cancel("turn_detected")
        self._playback.truncate_items()
        await self._emit(event)
        await self._emit(PlaybackInterrupted())
        if runner:
            await runner.done_event.wait()
            if not any(
                item.content for item in runner.response.items
            ):  # a noise must not leave it unanswered
                self._unanswered_turn = Turn(is_detected=True)

    def _begin_transcription(self, turn: Turn, item: Item) -> None:
        item.is_transcribing, self._transcribing_items[turn] = True, item
        self._transcribed_event.clear()

    def _finish_transcription(self, turn: Turn) -> None:
        item = self._transcribing_items.pop(turn)
        item.is_transcribing = False
        if turn.text and not turn.error:
            item.text += add_leading_space(item.text, turn.text)
            self._unanswered_turn = turn
        if not self._transcribing_items:
            self._transcribed_event.set()

    async def _answer_turn(self) -> None:
        """Respond to the last detected turn, once neither side is speaking."""
        if self._main_runner or self._transcribing_items or self.turns.is_speaking:
            return
        turn, options = self._unanswered_turn, self._options
        if turn and turn.is_detected and options.creates_responses:
            await self._create_default_response()
        elif not turn:
            self._speculator.discard_reply()
            self._start_idle_timeout()

    async def _create_default_response(self) -> None:
        options = self._options.response
        await self.create_response(Response(options.speech is not None, is_in_conversation=True), options)

    def _start_idle_timeout(self) -> None:
        self._cancel_idle_timeout()
        if timeout := self._options.idle_timeout_seconds:
            self._idle_task = self._scope.start_task(self._respond_when_idle(timeout))

    def _cancel_idle_timeout(self) -> None:
        if self._idle_task:
            self._idle_task.cancel()

    async def _respond_when_idle(self, timeout_seconds: float) -> None:
        await asyncio.sleep(self._playback.remaining_seconds)
        start_time = self.turns.input_seconds
        await asyncio.sleep(timeout_seconds)
        self._idle_task = None
        # A client that sends no audio is not on a call, and must not cause responses without end.
        if self.turns.input_seconds > start_time and not (self.turns.is_speaking or self._main_runner):
            self.history.add_item(item := Item("user", _SILENCE_TEXT, is_audio=True))
            await self._emit(IdleTimeoutReached(item, start_time, self.turns.input_seconds))
            if not self._main_runner:
                await self._create_default_response()
