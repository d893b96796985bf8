"""The accuracy suite: the gateway and faster-whisper on the same audio."""
