"""General-purpose helpers, independent of audio and protocols."""
