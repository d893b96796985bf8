"""The API process's HTTP server: app assembly, authentication, monitoring, startup and shutdown."""
