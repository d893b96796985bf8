"""Announces the server by mDNS, so that Home Assistant discovers it.

The package's own helper uses every interface, whatever the listening address, and never withdraws a service.
"""

import asyncio
import ipaddress
import logging
import re
import socket

from gateway.errors import SetupError
from gateway.services.container import Services

log = logging.getLogger(__name__)

SERVICE_TYPE = "_wyoming._tcp.local."
_MAX_NAME_CHARACTERS = 56  # a DNS label has 63, and a name conflict adds a suffix


async def announce_service(services: Services, host: str, port: int) -> None:
    """Announce it once the modules have started, and withdraw it when cancelled."""
    try:
        from zeroconf import Error as ZeroconfError
        from zeroconf.asyncio import AsyncServiceInfo, AsyncZeroconf
    except ImportError as error:
        raise SetupError("wyoming.zeroconf needs a package; install it with: pip install zeroconf") from error
    for module in services.modules:
        await module.wait_until_started()
    name = f"{services.config.instance_name}-{socket.gethostname().partition('.')[0]}-{port}"
    name = re.sub(r"[^A-Za-z0-9-]", "-", name)[-_MAX_NAME_CHARACTERS:]
    addresses = list_addresses(host)
    service = AsyncServiceInfo(
        SERVICE_TYPE, f"{name}.{SERVICE_TYPE}", port, parsed_addresses=addresses, server=f"{name}.local."
    )
    try:
        async with AsyncZeroconf(interfaces=addresses) as zeroconf:
            await zeroconf.async_register_service(service, allow_name_change=True)
            log.info("wyoming: announced as %s", service.name)
            await asyncio.Future()
    except (OSError, RuntimeError, ZeroconfError) as error:
        log.error("wyoming: cannot announce the service on %s: %r", addresses, error)


def list_addresses(host: str) -> list[str]:
    """Return the addresses at which clients reach a socket that is bound to `host`."""
    import ifaddr

    if not ipaddress.ip_address(host).is_unspecified:
        return [host]
    addresses = (entry.ip for adapter in ifaddr.get_adapters() for entry in adapter.ips)
    return [ip for ip in addresses if isinstance(ip, str) and not ipaddress.ip_address(ip).is_loopback]
