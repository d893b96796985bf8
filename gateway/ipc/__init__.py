"""Messages, transport and flow control between the API process and an engine process."""
