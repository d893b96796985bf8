"""A self-hosted speech server."""

from gateway.utils.telemetry import disable_library_telemetry

# Here, because it must precede the library imports of every module in this package.
disable_library_telemetry()
