"""The words that a live client may be shown before they are part of the text."""

from dataclasses import replace

from gateway.streams import Capabilities, Transcript, Word
from gateway.text.transcript import collapse_whitespace


def get_partial_words(transcript: Transcript, capabilities: Capabilities) -> list[Word]:
    """Return the words of `transcript` that `TranscriptBuilder.add_transcript` leaves out.

    From an engine with segments it takes only final transcripts, and from any other the stable words.
    """
    is_left_out = capabilities.segments and not transcript.is_final
    words = transcript.words[0 if is_left_out else transcript.stable_word_count :]
    return [replace(word, text=text) for word in words if (text := collapse_whitespace(word.text))]
