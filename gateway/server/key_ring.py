"""The API keys of the current config, and the requests that each has in progress."""

import asyncio
import hashlib
import hmac
from dataclasses import dataclass, field

from gateway.config.worker import WorkerConfig
from gateway.supervisor.metrics import Metrics
from gateway.supervisor.quotas import UNNAMED_KEY_NAME, ApiKeyQuota


@dataclass(eq=False)
class ApiKey:
    quota: ApiKeyQuota
    modules: frozenset[str] | None  # None: all
    digest: bytes
    request_scopes: set[asyncio.Timeout] = field(default_factory=set)

    def cancel_requests(self) -> None:
        while self.request_scopes:
            self.request_scopes.pop().reschedule(0)


class KeyRing:
    def __init__(self, metrics: Metrics) -> None:
        self.keys: dict[str, ApiKey] = {}  # by their secret
        self._metrics = metrics

    def apply_config(self, config: WorkerConfig) -> None:
        """End the requests of each key that is gone, or that has lost a module."""
        quotas = {key.quota.name: key.quota for key in self.keys.values()}
        entries = [(secret, UNNAMED_KEY_NAME, None, None) for secret in config.authorized_ids]
        named_entries = [
            (entry.key, name, entry.max_streams, entry.modules) for name, entry in config.keys.items()
        ]
        previous_keys, self.keys = self.keys, {}
        for secret, name, max_streams, module_names in [*entries, *named_entries]:
            quota = quotas[name] = quotas.get(name) or ApiKeyQuota(name, self._metrics)
            quota.max_streams = max_streams
            modules = None if module_names is None else frozenset(module_names)
            self.keys[secret] = ApiKey(quota, modules, _hash_key(secret.encode()))
        for secret, previous in previous_keys.items():
            key = self.keys.get(secret)
            if key and (
                key.modules is None or (previous.modules is not None and previous.modules <= key.modules)
            ):
                key.request_scopes = previous.request_scopes
            else:
                previous.cancel_requests()

    def find_key(self, secret: bytes) -> ApiKey | None:
        """Compare `secret` with every configured key, in constant time."""
        digest = _hash_key(secret)
        matches = [key for key in self.keys.values() if hmac.compare_digest(digest, key.digest)]
        return matches[0] if matches else None


def _hash_key(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()  # fixed length, so a comparison does not leak the key's length
