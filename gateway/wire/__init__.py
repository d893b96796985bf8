"""moshi-server's encodings, shared by the server, the client and the load generator."""
