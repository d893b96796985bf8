"""The client's and the server's events about the caller's turns."""

from typing import Any

from gateway.protocols.common.http import build_error_body
from gateway.protocols.openai.logprobs import build_logprobs
from gateway.protocols.openai.realtime.items import send_item_events
from gateway.protocols.openai.realtime.session import RealtimeSession
from gateway.services.conversation.history import Item
from gateway.services.turns.detector import TurnDetector
from gateway.services.turns.events import (
    Turn,
    TurnCommitted,
    TurnEvent,
    TurnStarted,
    TurnTranscribed,
    TurnWord,
)
from gateway.streams import Word


async def handle_buffer_event(session: RealtimeSession, turns: TurnDetector, event: dict[str, Any]) -> bool:
    """Return False for an event of another type."""
    match event.get("type"):
        case "input_audio_buffer.commit":
            await turns.commit_turn()
        case "input_audio_buffer.clear":
            await turns.clear_turn()
            await session.send_event("input_audio_buffer.cleared")
        case _:
            return False
    return True


async def send_turn_event(session: RealtimeSession, event: TurnEvent, previous_item_id: str | None) -> None:
    """`previous_item_id` applies to a commit."""
    match event:
        case TurnStarted(turn):
            start_ms = round(1000 * (turn.start_time or 0))
            await session.send_event(
                "input_audio_buffer.speech_started", item_id=turn.id, audio_start_ms=start_ms
            )
        case TurnCommitted(turn, end_time):
            if turn.start_time is not None:
                end_ms = round(1000 * end_time)
                await session.send_event(
                    "input_audio_buffer.speech_stopped", item_id=turn.id, audio_end_ms=end_ms
                )
            await send_commit_events(
                session, Item("user", id=turn.id, is_audio=True, is_transcribing=True), previous_item_id
            )
        case TurnWord(turn, word, delta):
            await _send_transcription_event(
                session, "delta", turn, delta=delta, **_build_logprobs_field(session, delta, [word])
            )
        case TurnTranscribed(turn) if turn.error:
            await _send_transcription_event(session, "failed", turn, error=build_error_body(turn.error))
        case TurnTranscribed(turn):
            await _send_transcription_event(
                session,
                "completed",
                turn,
                transcript=turn.text,
                usage={"type": "duration", "seconds": round(turn.seconds, 3)},
                languages=[{"code": code} for code in dict.fromkeys(turn.languages)],
                **_build_logprobs_field(session, turn.text, turn.words),
            )


async def send_commit_events(session: RealtimeSession, item: Item, previous_item_id: str | None) -> None:
    await session.send_event(
        "input_audio_buffer.committed", item_id=item.id, previous_item_id=previous_item_id
    )
    await send_item_events(session, item, previous_item_id, "added", "done")


def _build_logprobs_field(session: RealtimeSession, text: str, words: list[Word]) -> dict[str, Any]:
    return {"logprobs": build_logprobs(text, words)} if session.settings.includes_logprobs else {}


async def _send_transcription_event(session: RealtimeSession, suffix: str, turn: Turn, **fields: Any) -> None:
    event_type = f"conversation.item.input_audio_transcription.{suffix}"
    await session.send_event(event_type, item_id=turn.id, content_index=0, **fields)
