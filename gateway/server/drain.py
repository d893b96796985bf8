"""Graceful shutdown: requests and streams in progress may finish."""

import asyncio
from collections.abc import Collection

from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.server.module_set import FLUSH_TIMEOUT_SECONDS
from gateway.supervisor.module_handle import ModuleHandle, admitted_before_drain
from gateway.utils.asyncio_utils import wait_while

_POLL_SECONDS = 0.05


class DrainMiddleware:
    """Counts HTTP requests, because one that is still sending its body has no stream yet."""

    def __init__(self, app: ASGIApp, modules: Collection[ModuleHandle]) -> None:
        self.app, self._modules = app, modules  # a reload replaces `app`
        self._is_draining = False
        self._request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_admitted = scope["type"] == "http" and not self._is_draining
        self._request_count += is_admitted
        try:
            with admitted_before_drain.set(is_admitted):
                await self.app(scope, receive, send)
        finally:
            self._request_count -= is_admitted

    async def drain_requests(self, notice_seconds: float, timeout_seconds: float) -> None:
        for module in self._modules:
            module.announce_shutdown()
        await asyncio.sleep(notice_seconds)  # a load balancer sends requests until its health checks fail
        self._is_draining = True
        for module in self._modules:
            module.start_drain()
        await wait_while(self._is_busy, timeout_seconds, _POLL_SECONDS)
        for module in self._modules:
            module.finish_live_transcriptions()
        await wait_while(self._is_busy, FLUSH_TIMEOUT_SECONDS, _POLL_SECONDS)

    def _is_busy(self) -> bool:
        return self._request_count > 0 or any(module.get_status().used_slots for module in self._modules)
