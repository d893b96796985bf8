"""`gateway transcribe` on a pipe: streams the audio and prints the transcript incrementally."""

import asyncio
import json
import math
from contextlib import suppress
from typing import Any

from gateway import streams
from gateway.audio.media.timeline import Timeline
from gateway.cli import stdin
from gateway.cli.caption_line import CaptionLine, is_ansi_terminal
from gateway.cli.console_output import print_warnings, strip_control_characters, write_stdout
from gateway.client import Client, ClientError, ModuleHealth, Partial, Transcription, Word, WordEnd
from gateway.errors import BadInput
from gateway.streams import Capabilities, Transcript, TranscriptSegment, WordSequencer
from gateway.text import subtitles
from gateway.text.transcript import TranscriptBuilder

_FLUSH_TIMEOUT_SECONDS = 5  # after Ctrl-C, for the words of the audio that was already sent


async def transcribe_stdin(
    client: Client, format: str, raw_sample_rate: int | None, model: str | None, query: dict[str, Any]
) -> None:
    module = (await client.health()).find("stt", model)
    timeline = Timeline()
    line = CaptionLine() if format == "text" and is_ansi_terminal() else None
    printer = _CaptionPrinter(format, module.details.get("word_delay_s", 0), timeline, line)
    async with client.transcription(
        path=module.routes[0], partials=line is not None, confidence=format == "json", **query
    ) as stream:
        print_task = asyncio.create_task(printer.print_stream(stream))
        send_task = asyncio.create_task(_send_stdin(stream, module, raw_sample_rate, timeline))
        try:
            await asyncio.wait([print_task, send_task], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.shield(print_task)
            if input_error := await send_task:
                raise input_error
        except asyncio.CancelledError:
            send_task.cancel()
            with suppress(ClientError, TimeoutError):
                async with asyncio.timeout(_FLUSH_TIMEOUT_SECONDS):
                    await stream.finish()
                    await print_task
            raise
        finally:
            print_task.cancel()
            send_task.cancel()
            await asyncio.gather(print_task, send_task, return_exceptions=True)
            print_warnings(damage.message for damage in timeline.damage)


async def _send_stdin(
    stream: Transcription, module: ModuleHealth, raw_sample_rate: int | None, timeline: Timeline
) -> Exception | None:
    """Return an input error instead of raising it, so that the words before it are printed first."""
    input_error = None
    await stream.send_silence_prefix(module)
    try:
        async for pcm in stdin.iterate_in_thread(stdin.iter_audio(raw_sample_rate, timeline)):
            await stream.send(pcm)
    except (BadInput, OSError) as error:
        input_error = error
    await stream.finish()
    return input_error


class _CaptionPrinter:
    """Prints `text` word by word, one segment on each line, and the other formats segment by segment."""

    def __init__(
        self, format: str, word_delay_seconds: float, timeline: Timeline, line: CaptionLine | None
    ) -> None:
        """With `line`, the output goes through it and includes partials."""
        self._format = format
        self._line = line
        self._write_text = line.write_text if line else _write_text
        self._word_delay_seconds = word_delay_seconds
        self._timeline = timeline
        self._builder = TranscriptBuilder(Capabilities(word_delay_seconds=word_delay_seconds))
        self._next_cue_number = 1

    async def print_stream(self, stream: Transcription) -> None:
        if self._format == "vtt":
            self._write_text(subtitles.format_vtt([]))
        sequencer = WordSequencer()
        try:
            async for event in stream:
                match event:
                    case Word(text, start, confidence):
                        transcript = sequencer.begin_word(text, start)
                        transcript.words[0].confidence = confidence
                        self._print_transcript(transcript)
                    case Partial(text) if self._line:
                        self._line.show_partial(text)
                    case WordEnd(end):
                        self._print_transcript(sequencer.end_word(end))
        finally:
            if self._line:
                self._line.show_partial("")
            self._builder.finish(math.inf)
            self._flush_segments()

    def _print_transcript(self, transcript: Transcript) -> None:
        transcript = self._timeline.convert_transcript(transcript, self._word_delay_seconds)
        new_text = "".join(delta.text for delta in self._builder.add_transcript(transcript))
        is_line_start = self._flush_segments()
        if self._format == "text":
            self._write_text(new_text.lstrip() if is_line_start else new_text)

    def _flush_segments(self) -> bool:
        """Print the completed segments, and return True if there were any."""
        segments, self._builder.segments = self._builder.segments, []
        self._write_text("".join(map(self._format_segment, segments)))
        return bool(segments)

    def _format_segment(self, segment: TranscriptSegment) -> str:
        match self._format:
            case "srt":
                first_number = self._next_cue_number
                self._next_cue_number += subtitles.count_cues([segment])
                return subtitles.format_srt([segment], first_number)
            case "vtt":
                return subtitles.format_vtt([segment]).removeprefix(subtitles.format_vtt([]))
            case "json":
                words = list(map(_serialize_word, segment.words))
                fields = {"text": segment.text} | _round_times(segment.start, segment.end) | {"words": words}
                return json.dumps(fields, ensure_ascii=False) + "\n"
        return "\n"  # `text`: the words are already printed


def _serialize_word(word: streams.Word) -> dict[str, Any]:
    confidence = {} if word.confidence is None else {"confidence": word.confidence}
    return {"word": word.text} | _round_times(word.start, word.end) | confidence


def _round_times(start: float, end: float) -> dict[str, float]:
    return {"start": round(start, 3), "end": round(end, 3)}


def _write_text(text: str) -> None:
    if text:
        write_stdout(strip_control_characters(text).encode())
