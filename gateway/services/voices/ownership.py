"""Which API key may replace or delete an uploaded voice."""

from gateway.errors import GatewayError
from gateway.services.voices.voice import Voice
from gateway.supervisor.quotas import UNNAMED_KEY_NAME, current_quota


class VoiceForbiddenError(GatewayError):
    status = 403
    code = "voice_forbidden"


def get_current_owner() -> str | None:
    """Return the name of the request's key. None for a key in `authorized_ids`, and for no key."""
    quota = current_quota.get()
    return quota.name if quota and quota.name != UNNAMED_KEY_NAME else None


def require_ownership(name: str, voice: Voice | None) -> None:
    """`voice` is None if its file is unreadable. A key in `authorized_ids` manages every voice."""
    owner = get_current_owner()
    is_administrator = current_quota.get() is not None and owner is None
    if not (is_administrator or (voice and voice.owner == owner)):
        raise VoiceForbiddenError(
            f"voice {name!r} was not uploaded with this API key, so it cannot be replaced or deleted",
            "voice_id",
        )
