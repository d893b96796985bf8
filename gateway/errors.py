"""Errors with user-facing messages. Inner layers raise them, and each protocol serializes them."""

NO_FREE_CHANNELS = "no free channels"  # moshi-server's message for a full module, which its clients match


class SetupError(Exception):
    """A config or environment error that prevents startup. It is printed without a traceback."""


class GatewayError(Exception):
    """Ends one request or stream. `message` and `code` are sent to the client."""

    status = 500
    code = "internal"
    retry_after_seconds: int | None = None

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param  # the invalid request field


class BadInput(GatewayError):
    status = 400
    code = "invalid_request"


class NotFoundError(GatewayError):
    status = 404
    code = "not_found"


class UnknownModelError(NotFoundError):
    code = "model_not_found"


class UnknownVoiceError(NotFoundError):
    code = "voice_not_found"


class VoiceExistsError(GatewayError):
    status = 409
    code = "voice_exists"


class SlowConsumerError(GatewayError):
    status = 408
    code = "slow_consumer"


class TooManyContextsError(GatewayError):
    status = 429
    code = "too_many_contexts"


class TooManyStreamsError(GatewayError):
    status = 429
    code = "too_many_streams"
    retry_after_seconds = 1


class IdleTimeoutError(GatewayError):
    status = 408
    code = "idle"


class PayloadTooLargeError(GatewayError):
    status = 413
    code = "too_large"


class OverloadedError(GatewayError):
    status = 503
    code = "overloaded"
    retry_after_seconds = 1


class UnavailableError(GatewayError):
    status = 503
    code = "unavailable"
    retry_after_seconds = 5
