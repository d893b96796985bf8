"""Round-trip tests of verbalized numbers. The parsers here share no code with the normalizer."""

import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from indic_numtowords import num2words

from gateway.text.normalise import LANGUAGES, normalise
from gateway.text.normalise.lexicon import LATIN_SCRIPT_LANGUAGES

INDIC = [language for language in LANGUAGES if language not in LATIN_SCRIPT_LANGUAGES]
FAST_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=120)
INTEGERS = st.integers(0, 15).flatmap(lambda size: st.integers(0, 10**size - 1))
FRACTION_DIGITS = st.text("0123456789", max_size=5)

ENGLISH = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
ENGLISH += " sixteen seventeen eighteen nineteen"
FRENCH = "zéro un deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze seize"
DIGIT_NAMES = {
    "en": ENGLISH,
    "fr": FRENCH,
    "de": "null eins zwei drei vier fünf sechs sieben acht neun",
    "es": "cero uno dos tres cuatro cinco seis siete ocho nueve",
    "it": "zero uno due tre quattro cinque sei sette otto nove",
    "pt": "zero um dois três quatro cinco seis sete oito nove",
}
ENGLISH_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
FRENCH_TENS = "vingt trente quarante cinquante soixante"
SMALL_NUMBERS = {
    "en": {word: n for n, word in enumerate(ENGLISH.split())}
    | {word: 10 * n for n, word in enumerate(ENGLISH_TENS.split(), 2)},
    "fr": {word: n for n, word in enumerate(FRENCH.split())}
    | {word: 10 * n for n, word in enumerate(FRENCH_TENS.split(), 2)}
    | {"une": 1, "octante": 80, "et": 0},
}
SCALES = {
    "en": {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12},
    "fr": {"cent": 2, "mille": 3, "million": 6, "milliard": 9, "billion": 12},
}


def sum_number_words(words, small_numbers, scales):
    """The largest scale word multiplies the words before it; the words after it are added."""
    scale_positions = [(scales[word], index) for index, word in enumerate(words) if word in scales]
    if not scale_positions:
        return sum(small_numbers[word] for word in words)
    power, index = max(scale_positions)
    count = sum_number_words(words[:index], small_numbers, scales) if index else 1
    return count * 10**power + sum_number_words(words[index + 1 :], small_numbers, scales)


def parse_integer(text, language):
    if language == "fr":
        text = re.sub(r"(cent|illion|illiard)s", r"\1", re.sub(r"quatre-vingts?", "octante", text))
    return sum_number_words(text.replace("-", " ").split(), SMALL_NUMBERS[language], SCALES[language])


def parse_number(text, language):
    text, negative = re.subn(r"^(minus|moins) ", "", text)
    integer, *fraction = re.split(" point | virgule ", text)
    words = fraction[0].split() if fraction else []
    if (
        language == "fr"
        and len(words) > 0
        and not (len(words) > 3 and all(SMALL_NUMBERS["fr"].get(word, 10) < 10 for word in words))
    ):
        rest = re.sub(r"^(zéro ?)*", "", fraction[0])
        fraction_digits = "0" * words.count("zéro") + (str(parse_integer(rest, "fr")) if rest else "")
    else:
        fraction_digits = "".join(str(SMALL_NUMBERS[language][word]) for word in words)
    return Decimal(f"{'-' * negative}{parse_integer(integer, language)}.{fraction_digits}")


def format_number(integer, fraction_digits, language):
    if language == "fr":
        return f"{integer:,}".replace(",", " ") + (f",{fraction_digits}" if fraction_digits else "")
    return f"{integer:,}" + (f".{fraction_digits}" if fraction_digits else "")


def format_in_lakhs(number):
    return re.sub(r"(?<=\d)(?=(\d\d)*\d{3}$)", ",", str(number))


@pytest.mark.parametrize("language", ["en", "fr"])
@FAST_SETTINGS
@given(INTEGERS, FRACTION_DIGITS, st.sampled_from(["", "-"]))
def test_numbers_round_trip(language, integer, fraction_digits, sign):
    spoken = normalise(sign + format_number(integer, fraction_digits, language), language)
    assert parse_number(spoken, language) == Decimal(f"{sign}{integer}.{fraction_digits}")


@FAST_SETTINGS
@given(INTEGERS, st.integers(0, 99), st.sampled_from("$₹"))
def test_prices_round_trip(integer, cents, sign):
    written = f"${integer:,}" if sign == "$" else f"₹{format_in_lakhs(integer)}"
    spoken = normalise(f"{written}.{cents:02}", "en")
    parts = re.fullmatch(r"(?:(.+) (?:dollar|rupee)s?)?(?: and )?(?:(.+) (?:cents?|pais[ae]))?", spoken)
    assert [parse_integer(part or "", "en") for part in parts.groups()] == [integer, cents]


@pytest.mark.parametrize(
    ("language", "pattern"), [("en", "(.+) to (.+) kilo"), ("fr", "(.+) à (.+?) (?:de )?kilo")]
)
@FAST_SETTINGS
@given(st.integers(0, 10**7), st.integers(1, 10**7), st.sampled_from("-–"))
def test_ranges_round_trip(language, pattern, low, width, dash):
    bounds = re.match(pattern, normalise(f"{low}{dash}{low + width} kg", language)).groups()
    assert [parse_integer(end, language) for end in bounds] == [low, low + width]


def parse_english_pair(text):
    return parse_integer(re.sub(r"^oh |^hundred$|^o'clock$", "", text), "en")


def parse_english_ordinal(text):
    irregular = {"first": "one", "second": "two", "third": "three", "fifth": "five", "eighth": "eight"}
    irregular |= {"ninth": "nine", "twelfth": "twelve"}
    cardinal = re.sub(
        r"\w+$", lambda word: irregular.get(word[0]) or word[0].replace("ieth", "y").removesuffix("th"), text
    )
    return parse_integer(cardinal, "en")


@FAST_SETTINGS
@given(st.integers(1, 10**9 - 1))
def test_ordinals_round_trip(number):
    assert parse_english_ordinal(normalise(f"{number}th", "en")) == number


@FAST_SETTINGS
@given(
    st.dates().filter(lambda date: 1100 <= date.year < 2100),
    st.sampled_from(["%Y-%m-%d", "%m/%d/%Y", "%b %d, %Y"]),
)
def test_dates_round_trip(date, pattern):
    month, day, year = re.fullmatch(r"(\w+) (\S+), (.+)", normalise(date.strftime(pattern), "en-US")).groups()
    century, _, rest = year.partition(" ")
    value = (
        parse_integer(year, "en")
        if "thousand" in year
        else parse_integer(century, "en") * 100 + parse_english_pair(rest)
    )
    assert (month, parse_english_ordinal(day), value) == (date.strftime("%B"), date.day, date.year)


def test_times_of_day_round_trip():
    for minutes in range(1, 24 * 60):
        hour, minute = divmod(minutes, 60)
        hours, _, rest = normalise(f"{hour}:{minute:02}", "en").partition(" ")
        assert (parse_integer(hours, "en"), parse_english_pair(rest)) == (hour, minute)


@pytest.mark.parametrize(
    ("language", "scales"),
    [
        ("hi", {"सौ": 2, "हज़ार": 3, "लाख": 5, "करोड़": 7}),
        ("pa", {"ਸੌ": 2, "ਹਜ਼ਾਰ": 3, "ਲੱਖ": 5, "ਕਰੋੜ": 7}),
    ],
)
def test_lakhs_and_crores_round_trip(language, scales):
    small_numbers = {normalise(str(number), language): number for number in range(100)}

    @FAST_SETTINGS
    @given(INTEGERS)
    def check_round_trip(number):
        assert (
            sum_number_words(normalise(format_in_lakhs(number), language).split(), small_numbers, scales)
            == number
        )

    check_round_trip()


@pytest.mark.parametrize("language", LANGUAGES)
def test_distinct_numbers_have_distinct_words(language):
    numbers = {
        *range(1200),
        *(n * 10**power + rest for n in (1, 2, 83, 120) for power in range(3, 13) for rest in (0, 7)),
    }
    grouped = {number: format_number(number, "", language) for number in numbers}
    spoken = {normalise(written, language) for written in grouped.values()}
    assert len(spoken) == len(numbers)
    assert not any(character.isdigit() for character in "".join(spoken))


@pytest.mark.parametrize("language", LANGUAGES)
@settings(FAST_SETTINGS, max_examples=25)
@given(st.text("0123456789", min_size=4, max_size=12))
def test_codes_keep_every_digit(language, code):
    digit_names = DIGIT_NAMES.get(language)
    names = digit_names.split() if digit_names else [num2words(digit, lang=language) for digit in range(10)]
    spoken = normalise(f"OTP: {code}", language).replace("छह", "छः")
    assert spoken.split()[1:] == [names[int(digit)] for digit in code]


FRAGMENTS = [
    *"0123456789" * 2,
    *"  ,.:/-–+$€₹%°#()*_`~x",
    "km",
    " pm",
    "th",
    "h",
    "March ",
    "OTP ",
    "🙂",
    "\n",
    "५",
    "**",
]


@pytest.mark.parametrize("language", LANGUAGES)
@settings(FAST_SETTINGS, max_examples=60)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join),
    st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join),
)
def test_no_digit_is_lost(language, left, right):
    """Changing a digit in any context changes the output."""
    assert len({normalise(f"{left}{digit}{right}", language) for digit in "347"}) == 3


@pytest.mark.parametrize(("language", "zero"), list(zip(INDIC, "০০૦०೦൦०୦੦௦౦", strict=True)))
def test_native_digits_match_ascii_digits(language, zero):
    written = "₹1,20,000.50, 25%, 10:30, 15/08/1947, 3.14"
    native = written.translate({ord("0") + digit: ord(zero) + digit for digit in range(10)})
    assert normalise(native, language) == normalise(written, language)
    assert not re.search(r"[\d%₹/:]", normalise(written, language))
