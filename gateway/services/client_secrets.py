"""Short-lived tokens that stand for an API key. They are signed with that key, so no replica stores them."""

import base64
import functools
import hashlib
import hmac
import json
import time
import zlib
from collections.abc import Mapping
from typing import Any

from gateway.errors import BadInput

PREFIX = b"ek_"
_MAX_LENGTH = 7000  # proxies limit a header to 8 KiB
_NAME_DIGEST_BYTES, _SIGNATURE_BYTES = 4, 32


def create_client_secret(api_key: bytes, key_name: str, expires_at: int, session: dict[str, Any]) -> str:
    payload = zlib.compress(json.dumps([expires_at, session], ensure_ascii=False).encode(), 9)
    data = _hash_name(key_name) + _sign_payload(api_key, payload) + payload
    token = PREFIX + base64.urlsafe_b64encode(data).rstrip(b"=")
    if len(token) > _MAX_LENGTH:
        raise BadInput(
            f"session: makes the token {len(token)} characters long, and the limit is {_MAX_LENGTH}; "
            "put long instructions in the config, or send them with session.update",
            "session",
        )
    return token.decode()


def verify_client_secret(token: bytes, key_names: Mapping[str, str]) -> tuple[str, dict[str, Any]] | None:
    """Return the parent API key and the session's settings, or None for an invalid or expired token."""
    try:
        data = base64.urlsafe_b64decode(token.removeprefix(PREFIX)[:_MAX_LENGTH] + b"==")
    except ValueError:
        return None
    name_digest, data = data[:_NAME_DIGEST_BYTES], data[_NAME_DIGEST_BYTES:]
    signature, payload = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
    for api_key, name in key_names.items():
        if name_digest == _hash_name(name) and hmac.compare_digest(
            signature, _sign_payload(api_key.encode(), payload)
        ):
            expires_at, session = json.loads(zlib.decompress(payload))
            return (api_key, session) if time.time() < expires_at else None
    return None


def _hash_name(key_name: str) -> bytes:
    """It selects the candidate keys, so that a token needs few derivations."""
    return hashlib.sha256(key_name.encode()).digest()[:_NAME_DIGEST_BYTES]


def _sign_payload(api_key: bytes, payload: bytes) -> bytes:
    return hmac.digest(_derive_signing_key(api_key), payload, "sha256")


@functools.cache
def _derive_signing_key(api_key: bytes) -> bytes:
    """Slow on purpose: the holder of a token can test guesses of the API key offline."""
    return hashlib.scrypt(api_key, salt=b"gateway client secret 1", n=1 << 14, r=8, p=1)
