"""English in Kokoro's phoneme set, from Hibari's phonemizer, which needs neither spaCy nor espeak."""

import re
import unicodedata
from collections.abc import Container

from hibari.g2p import G2P

from gateway.engines.phonemes.ipa import convert_to_kokoro
from gateway.engines.phonemes.synthesis import Transcription
from gateway.streams import PronouncedWord

# The phonemizer reads [text](/phonemes/) as a pronunciation, and brackets have no sound.
_BRACKETS = str.maketrans("[]{}’", "()()'")
_GREEK_LETTER = re.compile(r"[Α-Ωα-ω]")
_SPOKEN_PART = re.compile(r"\w(?:.*\w)?")
_MAX_LETTER_RUN = 30  # the model for unknown words ignores the rest of a longer word
_LONG_LETTER_RUN = re.compile(rf"[^\W\d_]{{{_MAX_LETTER_RUN}}}(?=[^\W\d_])")


class EnglishPhonemizer:
    def __init__(self, language: str, vocabulary: Container[str]) -> None:
        """`language` is "en-US" or "en-GB"."""
        self._g2p, self._language, self._vocabulary = G2P(british=language == "en-GB"), language, vocabulary
        self._g2p("Gatewayish")  # loads the model for unknown words

    def transcribe(self, words: list[str]) -> Transcription:
        texts = list(map(self._format_word, words))
        tokens = iter(self._g2p.phonemize_tokens(self._g2p.tokenize(" ".join(texts) + " ")))
        phonemes, spans = "", []
        for word, text in zip(words, texts, strict=True):
            word_phonemes = ""
            # Tokens are matched by counting characters, because a word may have several.
            remaining_length = len("x" if isinstance(word, PronouncedWord) else "".join(text.split()))
            while remaining_length > 0 and (token := next(tokens, None)):
                remaining_length -= len("".join(token.text.split()))
                word_phonemes += (token.phonemes or "") + " " * bool(
                    token.whitespace and remaining_length > 0
                )
            word_phonemes = "".join(
                phoneme for phoneme in word_phonemes if phoneme in self._vocabulary
            ).strip()
            phonemes += " " * bool(phonemes and word_phonemes)
            start, end = match.span() if (match := _SPOKEN_PART.search(word_phonemes)) else (0, 0)
            spans.append((len(phonemes) + start, len(phonemes) + end))
            phonemes += word_phonemes
        return Transcription(phonemes, spans)

    def _format_word(self, word: str) -> str:
        if isinstance(word, PronouncedWord):
            return f"[x](/{re.sub(r'[()/]', '', convert_to_kokoro(word.phonemes, self._language))}/)"
        text = _GREEK_LETTER.sub(
            lambda letter: f" {unicodedata.name(letter[0], '').rpartition(' ')[2].lower()} ", word
        )
        return " ".join(_LONG_LETTER_RUN.sub(r"\g<0> ", text.translate(_BRACKETS)).split())
