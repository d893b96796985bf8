"""HTTP and WebSocket helpers that all protocols share."""
