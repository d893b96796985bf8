"""Converts IPA, as dictionaries and espeak write it, to the conventions that the models were trained on."""

import re

_VOWELS = "aeiouyAIOQWYæɐɑɒɔəɚɛɜɝɪʊʌøœɨᵻᵊ"
_STRESS_BEFORE_CONSONANTS = re.compile(rf"([ˈˌ])([^{_VOWELS}\s]+)(?=[{_VOWELS}])")
_SYLLABLE_OR_TIE_MARK = re.compile(r"(?<=\w)\.(?=\w)|[\u0361\u035c]")
_LOOKALIKES = str.maketrans("g'", "ɡˈ")
# Kokoro has one symbol for each diphthong and affricate.
_KOKORO_SYMBOLS = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "əʊ": "Q", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ"}
_KOKORO_ENGLISH_SYMBOLS = {"ɚ": "əɹ", "ɝ": "ɜɹ", "ɾ": "T", "ʔ": "t", "e": "ɛ"}
_KOKORO_OTHER_SYMBOLS = {"ts": "ʦ", "dz": "ʣ", "-": "", "«": "“", "»": "”"}


def convert_to_espeak(ipa: str, is_english: bool) -> str:
    """espeak puts a stress mark before the vowel, and not before the syllable."""
    ipa = _STRESS_BEFORE_CONSONANTS.sub(r"\2\1", _SYLLABLE_OR_TIE_MARK.sub("", ipa).translate(_LOOKALIKES))
    return ipa.replace("r", "ɹ") if is_english else ipa


def convert_to_kokoro(ipa: str, language: str) -> str:
    is_english = language.startswith("en")
    symbols = _KOKORO_SYMBOLS | (_KOKORO_ENGLISH_SYMBOLS if is_english else _KOKORO_OTHER_SYMBOLS)
    phonemes = re.sub("|".join(symbols), lambda match: symbols[match[0]], convert_to_espeak(ipa, is_english))
    return phonemes.replace("ː", "") if language == "en-US" else phonemes
