"""Accepts connections, and logs one line for each."""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import closing
from typing import Never

from gateway.errors import GatewayError
from gateway.protocols.wyoming.discovery import announce_service
from gateway.protocols.wyoming.session import Session
from gateway.protocols.wyoming.transport import MAX_HEADER_BYTES, EventTransport
from gateway.services.container import Services
from gateway.utils.log_config import current_request_id

log = logging.getLogger(__name__)


async def serve_wyoming(services: Services, server_socket: socket.socket) -> Never:
    tasks: set[asyncio.Task[None]] = set()

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.add(task := asyncio.create_task(_serve_connection(services, reader, writer)))
        task.add_done_callback(tasks.discard)

    host, port = server_socket.getsockname()[:2]
    server = await asyncio.start_server(
        accept_connection, sock=server_socket, limit=MAX_HEADER_BYTES, backlog=socket.SOMAXCONN
    )
    try:
        if services.config.wyoming.zeroconf:
            await announce_service(services, host, port)
        await asyncio.Future[Never]()
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _serve_connection(
    services: Services, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    client, start_time = (writer.get_extra_info("peername") or "-")[0], time.monotonic()
    transport, status = EventTransport(reader, writer, services.config.limits), "ok"
    with current_request_id.set(secrets.token_hex(8)), closing(writer):
        try:
            await Session(services, transport).run()
        except ExceptionGroup as errors:
            match errors.exceptions[0]:
                case OSError():
                    status = "disconnected"
                case GatewayError() as error:
                    status = error.code
                    await transport.send_error(error)
                case _:
                    log.exception("a connection failed")
                    status = GatewayError.code
                    await transport.send_error(
                        GatewayError("the request failed; the server's log has the cause")
                    )
        if transport.is_congested:  # `close` would wait for a client that does not read
            writer.transport.abort()
        seconds = round(time.monotonic() - start_time, 3)
        fields = {"client": client, "method": "WYOMING", "code": status, "seconds": seconds}
        log.info("%s s", " ".join(map(str, fields.values())), extra={"fields": fields})
