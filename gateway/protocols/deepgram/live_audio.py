"""Decodes the binary messages of a live session, which hold raw samples or a container."""

from collections.abc import AsyncIterator

from gateway.audio.container_stream import ContainerStreamDecoder, has_container_signature
from gateway.audio.media.timeline import DamagedRange
from gateway.audio.raw import RawConverter, RawFormat
from gateway.errors import BadInput
from gateway.streams import Pcm


class LiveAudioDecoder:
    """Chunks have the shape [time, channels]. A container in the first message overrides `raw_format`."""

    def __init__(self, raw_format: RawFormat | None, sample_rate: int, *, separate_channels: bool) -> None:
        self._raw_format, self._sample_rate = raw_format, sample_rate
        self._separate_channels = separate_channels
        self._decoder: RawConverter | ContainerStreamDecoder | None = None
        self._reported_damage_count = 0

    async def decode(self, data: bytes) -> AsyncIterator[Pcm]:
        """Empty `data` ends the input."""
        if self._decoder is None and data:
            self._decoder = self._create_decoder(data)
        if isinstance(self._decoder, RawConverter):
            for samples in self._decoder.convert_bytes(data) if data else self.flush():
                yield samples
        elif self._decoder:
            try:
                async for samples in self._decoder.decode(data):
                    yield samples
            except BadInput as error:
                hint = "send a container from its first byte, or raw samples with encoding and sample_rate"
                raise BadInput(f"the audio cannot be decoded: {error.message}; {hint}") from error

    def flush(self) -> list[Pcm]:
        """Return the raw samples that the resampler holds."""
        return [self._decoder.flush()] if isinstance(self._decoder, RawConverter) else []

    def pop_damage(self) -> list[DamagedRange]:
        if not isinstance(self._decoder, ContainerStreamDecoder):
            return []
        damage = self._decoder.timeline.damage[self._reported_damage_count :]
        self._reported_damage_count += len(damage)
        return damage

    def close(self) -> None:
        if isinstance(self._decoder, ContainerStreamDecoder):
            self._decoder.close()

    def _create_decoder(self, data: bytes) -> RawConverter | ContainerStreamDecoder:
        if self._raw_format and not has_container_signature(data):
            return RawConverter(
                self._raw_format, self._sample_rate, separate_channels=self._separate_channels
            )
        return ContainerStreamDecoder(self._sample_rate, separate_channels=self._separate_channels)
