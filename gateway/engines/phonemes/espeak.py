"""Other languages than English in Kokoro's phoneme set, from the espeak in the `piper` extra."""

from collections.abc import Container

from piper_tts.phonemize_espeak import ESPEAK_LOCK, EspeakPhonemizer

from gateway.engines.phonemes.alignment import phonemize_words
from gateway.engines.phonemes.ipa import convert_to_kokoro
from gateway.engines.phonemes.synthesis import Transcription


class EspeakKokoroPhonemizer:
    def __init__(self, language: str, vocabulary: Container[str]) -> None:
        self._language, self._vocabulary = language, vocabulary
        with ESPEAK_LOCK:
            self._espeak = EspeakPhonemizer()

    def transcribe(self, words: list[str]) -> Transcription:
        return phonemize_words(words, self._phonemize_text, self._convert_ipa)

    def _phonemize_text(self, text: str) -> list[str]:
        with ESPEAK_LOCK:
            sentences = self._espeak.phonemize(self._language.lower(), text.replace("[[", "["))
        # The sentences are decomposed, but the vocabulary has "ç" as one symbol.
        return self._convert_ipa(" ".join(map("".join, sentences)).strip().replace("c\u0327", "ç"))

    def _convert_ipa(self, ipa: str) -> list[str]:
        return [phoneme for phoneme in convert_to_kokoro(ipa, self._language) if phoneme in self._vocabulary]
