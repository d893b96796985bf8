"""Models that run in another server, reached over HTTP."""
