"""Text to speech. Every route that synthesizes calls `SynthesisService`."""
