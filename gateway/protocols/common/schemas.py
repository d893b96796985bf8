"""The base class and field types of JSON requests."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

CASE_INSENSITIVE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
EVENT_STREAM = "text/event-stream"
# Without X-Accel-Buffering, nginx buffers a streamed response.
STREAMING_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}

SampleRate = Annotated[int, Field(ge=8000, le=48_000)]


class StrictModel(BaseModel):
    """JSON from a client. Unknown fields are ignored, and null is the same as absent."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)
