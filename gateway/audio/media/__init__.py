"""The stages of `gateway.audio.files`: parts, containers, tracks, mixing, and the timeline they fill."""
