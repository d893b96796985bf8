"""Wyoming, the protocol of Home Assistant's voice pipelines: JSON events and PCM over TCP."""

from gateway.protocols.base import TcpProtocol
from gateway.protocols.wyoming.server import serve_wyoming

PROTOCOL = TcpProtocol(name="wyoming", get_address=lambda config: config.wyoming.listen, serve=serve_wyoming)
