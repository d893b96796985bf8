"""The hosts for moshi-server's three types of Python script."""
