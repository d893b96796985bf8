"""Language names and codes in requests and configs, resolved against an engine's own codes."""

import pytest
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from gateway.engines.languages import resolve_default_language
from gateway.engines.qwen3.prompt import LANGUAGES as QWEN3_LANGUAGES
from gateway.errors import BadInput, SetupError
from gateway.streams import Capabilities, StreamOptions
from gateway.supervisor.option_validation import resolve_options

WHISPER = Capabilities(languages=tuple(LANGUAGES), language_candidates=True)
QWEN3 = Capabilities(languages=QWEN3_LANGUAGES)
BILINGUAL = Capabilities(languages=("en", "fr"))
UNKNOWN = Capabilities()


def resolve_languages(capabilities, **options):
    resolved = resolve_options(StreamOptions(**options), capabilities)
    return resolved.language, resolved.languages


@pytest.mark.parametrize(
    ("capabilities", "expected", "values"),
    [
        (WHISPER, "en", ["English", " ENGLISH ", "eng", "EN", "en-GB", "en_US.UTF-8", "British English"]),
        (WHISPER, "de", ["ger", "deu", "German"]),
        (WHISPER, "no", ["nb", "nb-NO", "nob", "nor", "no", "Norwegian Bokmål"]),
        (WHISPER, "he", ["iw", "iw-IL", "heb"]),
        (WHISPER, "tl", ["fil", "tl", "tgl", "Filipino", "Tagalog"]),
        (WHISPER, "jw", ["jv", "jw", "jav", "Javanese"]),
        (WHISPER, "zh", ["cmn", "chi", "zh-Hant-TW", "Mandarin"]),
        (WHISPER, "yue", ["yue", "yue-HK", "Cantonese"]),
        (WHISPER, "bn", ["Bengali", "Bangla"]),
        (WHISPER, None, ["auto", "AUTO", "", " "]),
        (QWEN3, "fil", ["fil", "tl", "Tagalog"]),
        (Capabilities(languages=("nn", "nb")), "nb", ["no", "Norwegian"]),
        (UNKNOWN, "he", ["iw", "Hebrew"]),
        (UNKNOWN, "tl", ["tl", "Tagalog"]),
        (UNKNOWN, "ga", ["ga", "Irish"]),
    ],
)
def test_names_and_codes_resolve_to_the_engines_code(capabilities, expected, values):
    for value in values:
        assert resolve_languages(capabilities, language=value) == (expected, ()), value
        assert resolve_languages(capabilities, languages=(value,)) == (expected, ()), value
        assert resolve_default_language(value, capabilities.languages) == expected, value


def test_every_whisper_name_and_code_is_accepted():
    expected = TO_LANGUAGE_CODE | {code: code for code in LANGUAGES}
    assert {value: resolve_languages(WHISPER, language=value)[0] for value in expected} == expected


@pytest.mark.parametrize("value", ["zh", "Chinese", "Englsh", "-", "\0"])
def test_an_unsupported_language_is_rejected_by_name(value):
    with pytest.raises(BadInput) as error:
        resolve_languages(BILINGUAL, language=value)
    assert error.value.message == f"language {value!r} is not supported; this model has: en, fr"
    with pytest.raises(SetupError, match="is not one of en, fr"):
        resolve_default_language(value, BILINGUAL.languages)


@pytest.mark.parametrize(
    ("capabilities", "options", "expected"),
    [
        (WHISPER, {"languages": ("English", "nb", "en-US")}, (None, ("en", "no"))),
        (WHISPER, {"language": "de", "languages": ("en", "fr")}, ("de", ())),
        (QWEN3, {"languages": ("en", "English")}, ("en", ())),
        (BILINGUAL, {"languages": ("fra", "en")}, (None, ())),
        (BILINGUAL, {"languages": ("fr", "en", "de")}, (None, ())),
        (Capabilities(languages=("en",)), {"languages": ("en", "de")}, ("en", ())),
    ],
)
def test_language_candidates_are_resolved(capabilities, options, expected):
    assert resolve_languages(capabilities, **options) == expected


@pytest.mark.parametrize(
    ("capabilities", "languages", "message"),
    [
        (WHISPER, ("en", "zu"), "'zu' is not supported"),
        (BILINGUAL, ("en", "de"), "'de' is not supported"),
        (QWEN3, ("en", "de"), "cannot limit detection to en, de"),
        (UNKNOWN, ("en", "de"), "cannot limit detection to en, de"),
        (WHISPER, tuple(f"en-{index}" for index in range(300)), "more than 256 entries"),
    ],
)
def test_unsupported_language_candidates_are_rejected(capabilities, languages, message):
    with pytest.raises(BadInput, match=message) as error:
        resolve_languages(capabilities, languages=languages)
    assert error.value.param == "languages"
