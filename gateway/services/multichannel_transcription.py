"""Transcribes each channel of an uploaded file on its own stream, and merges the results in time order.

The request waits for one slot only. It uses more if they are free, and otherwise runs its channels one after
another in the slots that it has, so it never holds a slot while it waits for another.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing
from dataclasses import replace

from gateway.audio.files import check_duration, count_channels, decode_file
from gateway.audio.media.timeline import Timeline
from gateway.errors import BadInput, GatewayError
from gateway.services.channel_spool import ChannelSpool
from gateway.services.file_reading import iter_chunks_in_thread, run_in_thread
from gateway.services.uploads import Upload, UploadSpool
from gateway.streams import Audio, EndOfInput, StreamOptions, Transcript, TranscriptSegment
from gateway.supervisor.client_stream import ClientStream
from gateway.supervisor.module_handle import ModuleHandle
from gateway.text.channel_merger import ChannelMerger
from gateway.text.transcript import TextDelta, TranscriptBuilder, clamp_segment_times

MAX_CHANNEL_COUNT = 8


class MultichannelTranscription:
    """Iterate `iter_text_deltas` once, within `aclosing`. An invalid file raises `GatewayError` there."""

    def __init__(
        self, module: ModuleHandle, upload: Upload, options: StreamOptions, upload_spool: UploadSpool
    ) -> None:
        self.timeline = Timeline()
        self.channel_count = 0  # set by `iter_text_deltas`
        self.result = TranscriptBuilder(module.capabilities)  # filled by `iter_text_deltas`
        self._module, self._upload, self._upload_spool = module, upload, upload_spool
        self._options = replace(options, live=False, sample_rate=module.capabilities.sample_rate)
        self._merged_segments = asyncio.Queue[TranscriptSegment | None]()  # None: the task has ended

    @property
    def duration(self) -> float:
        """Of the audio decoded so far."""
        return round(self.timeline.duration, 3)

    async def iter_text_deltas(self) -> AsyncGenerator[TextDelta]:
        """Yield one delta for each segment."""
        task = asyncio.create_task(self._transcribe_file())
        task.add_done_callback(lambda _: self._merged_segments.put_nowait(None))
        time = 0.0  # never decreases, although a segment may end within an earlier one of another channel
        try:
            while segment := await self._merged_segments.get():
                clamp_segment_times(segment, self.duration)
                time = max(time, segment.end)
                yield replace(self.result.add_segment(segment), time=time)
            task.result()
        finally:
            task.cancel()
            await asyncio.shield(asyncio.gather(task, return_exceptions=True))

    def _validate_file(self) -> int:
        """Return the channel count."""
        check_duration(self._upload.file, self._module.limits.upload_seconds)
        if (channel_count := count_channels(self._upload.file)) > MAX_CHANNEL_COUNT:
            raise BadInput(
                f"multichannel: the file has {channel_count} channels; the limit is {MAX_CHANNEL_COUNT}",
                "multichannel",
            )
        return channel_count

    async def _transcribe_file(self) -> None:
        module, options = self._module, self._options
        self.channel_count = channel_count = await run_in_thread(self._validate_file)
        with ExitStack() as stack:
            files = [stack.enter_context(self._upload_spool.create_upload()) for _ in range(channel_count)]
            spool = ChannelSpool(files, self._upload_spool.limits.spool_bytes - self._upload.size_bytes)
            first_stream = await module.open_stream(options, queue_seconds=module.limits.queue_s)
            streams = [stack.enter_context(first_stream)]
            while len(streams) < channel_count and module.has_spare_slot(is_live=False):
                streams.append(stack.enter_context(await module.open_stream(options)))
            pending_channels, merger = deque(range(len(streams), channel_count)), ChannelMerger(channel_count)

            async def use_slot(stream: ClientStream, channel: int) -> None:
                while True:
                    tasks.create_task(_feed_channel(stream, spool, channel))
                    await self._collect_segments(stream, merger, channel)
                    if not pending_channels:
                        return stream.close()
                    channel = pending_channels.popleft()
                    stream = stack.enter_context(await module.replace_stream(stream, options))

            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._decode_channels(spool))
                    for channel, stream in enumerate(streams):
                        tasks.create_task(use_slot(stream, channel))
            except* GatewayError as errors:
                raise errors.exceptions[0] from None

    async def _decode_channels(self, spool: ChannelSpool) -> None:
        """Never waits for the engine, so that a slow channel cannot make another one time out as idle."""
        chunks = decode_file(
            self._upload.file,
            self._options.sample_rate,
            self._module.limits.upload_seconds,
            self.timeline,
            channel_count=spool.channel_count,
        )
        async with aclosing(iter_chunks_in_thread(chunks)) as decoded_chunks:
            async for samples in decoded_chunks:
                spool.write_samples(samples)
        spool.mark_complete()

    async def _collect_segments(self, stream: ClientStream, merger: ChannelMerger, channel: int) -> None:
        capabilities = self._module.capabilities
        builder, merged_count = TranscriptBuilder(capabilities), 0

        def merge_new_segments(*, is_last: bool) -> None:
            nonlocal merged_count
            for segment in builder.segments[merged_count:]:
                merger.add_segment(channel, segment)
            merged_count = len(builder.segments)
            if is_last:
                merger.end_channel(channel)
            for segment in merger.pop_segments():
                self._merged_segments.put_nowait(segment)

        async for event in stream:
            if isinstance(event, Transcript):
                builder.add_transcript(
                    self.timeline.convert_transcript(event, capabilities.word_delay_seconds)
                )
                merge_new_segments(is_last=False)
        builder.finish(self.duration)
        merge_new_segments(is_last=True)


async def _feed_channel(stream: ClientStream, spool: ChannelSpool, channel: int) -> None:
    async for pcm in spool.iter_channel(channel):
        await stream.send(Audio(pcm))
        if stream.is_ended:
            break
    await stream.send(EndOfInput())
