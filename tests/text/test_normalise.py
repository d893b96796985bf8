import re
import subprocess
import sys
import time
import timeit
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.text.language import guess_language
from gateway.text.normalise import LANGUAGES, normalise
from gateway.text.normalise.markup import strip_markup

ROOT = Path(__file__).parents[2]
DOCS = (ROOT / "docs" / "normalisation.md").read_text("utf-8")

CASES = {
    "en": {
        "1 kg, a 5 km run, a $5 bill": "one kilogram, a five kilometer run, a five dollar bill",
        "Rs. 500/- or Rs.2.5 Cr": "five hundred rupees or two point five crore rupees",
        "£0.99, 50¢, $5 CAD": "ninety-nine pence, fifty cents, five Canadian dollars",
        "12,50 €": "twelve euros and fifty cents",
        "$5 dollars": "five dollars",
        "$5 T-shirt": "five dollars T-shirt",
        "~$67K": "about sixty-seven thousand dollars",
        "$5 to $10 million": "five to ten million dollars",
        "$1.50-$2": "one dollar and fifty cents to two dollars",
        "10k followers": "ten thousand followers",
        "10-15 mph": "ten to fifteen miles per hour",
        "9.8 m/s²": "nine point eight meters per second squared",
        "Step 1 - 5 minutes": "Step one - five minutes",
        "10 - 5 = 5": "ten minus five equals five",
        "20 5-star reviews": "twenty, five-star reviews",
        "Total:500, 50%off": "Total: five hundred, fifty percent off",
        "1st-3rd, #1, top-10": "first to third, number one, top-ten",
        "2h 30m": "two hours thirty minutes",
        "rated 4.5/5": "rated four point five out of five",
        "on the 3rd of May": "on the third of May",
        "Jan. 5th, 2005": "January fifth, two thousand five",
        "25/12/2024": "December twenty-fifth, twenty twenty-four",
        "5 may be late": "five may be late",
        "2023-24, the '80s": "twenty twenty-three to twenty-four, the eighties",
        "It costs 1999.": "It costs one thousand nine hundred ninety-nine.",
        "in 1914 and 1918": "in nineteen fourteen and nineteen eighteen",
        "Alien (1979), Q3 2024": "Alien (nineteen seventy-nine), Q3 twenty twenty-four",
        "New York, NY 10001": "New York, NY one zero zero zero one",
        "1999 users": "one thousand nine hundred ninety-nine users",
        "At 10 a.m. We close at 5 p.m. on Friday.": "At ten AM. We close at five PM on Friday.",
        "Done. 5 left, approx. 2 each": "Done. Five left, approximately two each",
        "+91 98765 43210": "plus nine one, nine eight seven six five, four three two one zero",
        "250-1024 tokens": "two hundred fifty to one thousand twenty-four tokens",
        "4829 is your login code": "four eight two nine is your login code",
        "OTP for Rs.5000 is 4829": "OTP for five thousand rupees is four eight two nine",
        "OTP sent. Your account is 2500": "OTP sent. Your account is two thousand five hundred",
        "The OTP lasts 1200 seconds": "The OTP lasts one thousand two hundred seconds",
        "card ****4242": "card ****four two four two",
        "(see www.a.org/v2).": "(see W W W dot a dot org slash v two).",
        "Dear JOHN DOE, the API is up": "Dear John Doe, the API is up",
        "***a*** **b *c* d** `e` ~~f~~ _g_": "a b c d e f g",
        "**Half of a bold span": "Half of a bold span",
        "# Plan\n- [x] Mix\n2) Bake": "Plan.\nMix.\nTwo. Bake",
        "| Tea | $2 |": "Tea, two dollars",
        "Henry VIII, World War II, Chapter IV": "Henry the eighth, World War two, Chapter four",
        "Pope John Paul II, Elizabeth I was": "Pope John Paul the second, Elizabeth the first was",
        "Super Bowl XLVIII, Rocky III": "Super Bowl forty-eight, Rocky three",
        "Sam Reed Jr. met Sgt. Ray on Mt. Hood": "Sam Reed Junior met Sergeant Ray on Mount Hood",
        "Elm St. and Oak Dr. in St. Louis": "Elm Street and Oak Drive in Saint Louis",
        "It is on Elm St. Turn left.": "It is on Elm Street Turn left.",
        "Ask Dr. Lee at 5 Oak Dr. He is in.": "Ask Doctor Lee at five Oak Drive. He is in.",
        "at No. 221B": "at number two hundred twenty-one B",
        "vol. 2, pp. 10-12": "volume two, pages ten to twelve",
        "J. R. Smith, J.R.R. Tolkien": "J R Smith, J R R Tolkien",
        "It increased by 1950.": "It increased by one thousand nine hundred fifty.",
        "9 divided by 2024": "nine divided by two thousand twenty-four",
        "Fares start from 1999.": "Fares start from one thousand nine hundred ninety-nine.",
        "from 1950 to 3000": "from one thousand nine hundred fifty to three thousand",
        "from 1950 to 2000 users": "from one thousand nine hundred fifty to two thousand users",
        "It rose from 1950 to 2010.": "It rose from one thousand nine hundred fifty to two thousand ten.",
        "from 1950 to 2000": "from nineteen fifty to two thousand",
        "Reduce waste by 2030.": "Reduce waste by twenty thirty.",
        "a letter from 1950, in 1066": "a letter from nineteen fifty, in ten sixty-six",
        "1920 was a good year": "nineteen twenty was a good year",
        "from 1493 to 1479 BC": "from fourteen ninety-three to fourteen seventy-nine BC",
        "from 1200 to 1500 feet": "from one thousand two hundred to one thousand five hundred feet",
        "Your card ends in 1984": "Your card ends in one nine eight four",
        "The war ends in 1984": "The war ends in nineteen eighty-four",
        "flight BA2490": "flight B A two four nine zero",
        "The run took 1:30:00": "The run took one hour thirty minutes",
        "It starts at 1:30:00": "It starts at one thirty",
        "So $x = 5$ here": "So x equals five here",
        r"\(\frac{1}{2}\), $\sqrt{y^2}$": "one half, the square root of y squared",
        "$5 or $10": "five dollars or ten dollars",
        "$5, or 5$": "five dollars, or five dollars",
        "5 lbs. of tea by 2030": "five pounds of tea by twenty thirty",
        "the Battle of 1066": "the Battle of ten sixty-six",
        "==important==": "important",
        "Hi 👨‍👩‍👧! 1🙂2": "Hi! One, two",
    },
    "de": {
        "1 €, 1 Stunde": "ein Euro, eine Stunde",
        "1.234,50 €": "eintausendzweihundertvierunddreißig Euro und fünfzig Cent",
        "am 3. Oktober 1990": "am dritten Oktober neunzehnhundertneunzig",
        "um 14:30 Uhr": "um vierzehn Uhr dreißig",
        "der 3. Platz, z. B. 2 Mio. €": "der dritte Platz, zum Beispiel zwei Millionen Euro",
        "3,14 %": "drei Komma eins vier Prozent",
    },
    "es": {
        "21 €, 21 días, 200 casas": "veintiún euros, veintiún días, doscientas casas",
        "1900 personas": "mil novecientas personas",
        "en 1900 muchas cosas": "en mil novecientos muchas cosas",
        "21 de 30": "veintiuno de treinta",
        "$5 millones, 3.ª vez, siglo XXI": "cinco millones de dólares, tercera vez, siglo veintiuno",
    },
    "es-MX": {"$1,250.50": "mil doscientos cincuenta pesos con cincuenta centavos"},
    "it": {
        "il 1 maggio alle 14:30": "il primo maggio alle quattordici e trenta",
        "2 milioni €": "due milioni di euro",
    },
    "pt": {"R$ 2,50, 2 pessoas, 16": "dois reais e cinquenta centavos, duas pessoas, dezesseis"},
    "pt-PT": {"16": "dezasseis"},
    "en-IN": {"250000": "two lakh fifty thousand"},
    "fr": {
        "2 M€ et 12€50": "deux millions d'euros et douze euros et cinquante centimes",
        "21 personnes, 1,5 L": "vingt-et-une personnes, un virgule cinq litre",
        "le 1er mars, de 9h à 21:01": "le premier mars, de neuf heures à vingt-et-une heures une",
        "1821 personnes": "mille huit cent vingt-et-une personnes",
        "1re, 5e, 9e, 80e": "première, cinquième, neuvième, quatre-vingtième",
        "06 12 34 56 07": "zéro six, douze, trente-quatre, cinquante-six, zéro sept",
        "3 l'an dernier": "trois l'an dernier",
        "Louis XIV au XVIIe siècle": "Louis quatorze au dix-septième siècle",
        "1\u202f500\xa0%": "mille cinq cents pour cent",
    },
    "hi": {
        "₹5 लाख, ₹500 रुपये": "पाँच लाख रुपये, पाँच सौ रुपये",
        "सन 1526 में": "सन पंद्रह सौ छब्बीस में",
        "15 अगस्त 1947": "पंद्रह अगस्त उन्नीस सौ सैंतालीस",
        "सुबह से 5 PM तक": "सुबह से शाम पाँच बजे तक",
        "5वीं, 2रा, 3rd": "पाँचवीं, दूसरा, तीसरा",
        "कुल500रुपये": "कुल पाँच सौ रुपये",
        "$2 billion": "दो बिलियन डॉलर",
    },
    "bn": {"১০টি, ১ম, ৳৫০০": "দশটি, প্রথম, পাঁচশো টাকা"},
    "kn": {"83, 120, 1000, 5ನೇ": "ಎಂಬತ್ತ್ಮೂರು, ನೂರ ಇಪ್ಪತ್ತು, ಒಂದು ಸಾವಿರ, ಐದನೇ"},
    "ml": {"5-ാം, 25%": "അഞ്ചാം, ഇരുപത്തിയഞ്ച് ശതമാനം"},
    "ta": {"₹1, 1000ல், 5ஆம்": "ஒரு ரூபாய், ஆயிரத்தில், ஐந்தாம்"},
    "te": {"₹200": "రెండు వందల రూపాయలు"},
}


def parse_docs_table(heading):
    section = DOCS.split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]
    assert rows
    return [(language, written.strip("`"), *expected) for _, language, written, *expected in rows]


@pytest.mark.parametrize(
    ("language", "written", "expected"),
    [
        *parse_docs_table("Examples"),
        *((language, *case) for language, cases in CASES.items() for case in cases.items()),
    ],
)
def test_written_text_is_verbalized(language, written, expected):
    assert normalise(written, language) == expected


@pytest.mark.parametrize(
    ("language", "written"),
    [
        *parse_docs_table("Text that is left unchanged"),
        *(
            ("en", written)
            for written in ("2024-13-45", "31/02/2024", "2*3*4", "3--5", "5'10\"", "[1]", "<3")
        ),
        *(
            ("en", written)
            for written in ("550e8400-e29b-41d4", "/v1/audio", "a_b_c", "ratio 1:10", "9" * 65)
        ),
        *(
            ("en", written)
            for written in (
                "So do I. Then",
                "the part I like",
                "an IV drip, size XL",
                "Malcolm X",
                "Plan B. Sam",
            )
        ),
        *(("en", written) for written in ("$HOME and $PATH", "a == b", "I said no. Then", "a CD")),
        *(("en", written) for written in ("", "  ", "🎉", "---")),
        *((language, "5 kg") for language in ("", "auto", "und", "english", "pa-Arab", "hi_Latn")),
        ("ml", "അവന്\u200d"),
        ("fr", "Le train et Le siècle"),
    ],
)
def test_ambiguous_text_is_unchanged(language, written):
    assert normalise(written, language) == written


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("    indented code\n\tand a tab", "indented code\nand a tab"),
        ("> - 1. nested\n>\n> > quote", "1. nested.\n\nquote"),
        ("- > 5 items\n>= 6", "> 5 items.\n>= 6"),
        ("## Title ##\n```python\nx\n```", "Title.\n\nx\n"),
        ("**Note:**text, **un**even, _~~both~~_", "Note:text, uneven, both"),
        ("**2 * 3** and `a_b_ *c*`", "2 * 3 and a_b_ *c*"),
        ("1<b>2</b>3 `4`5 [a](x.y)[b](x.y)", "1 2 3 4 5 a b"),
        ("![a [b] c](d.png) <https://e.org/f%20g>", "a [b] c https://e.org/f%20g"),
        (r"caf&eacute;&nbsp;&amp; 1\. \*a\*", "café & 1. *a*"),
        ("end of a bold span**, then", "end of a bold span, then"),
        ("✓ Done ★★☆\n1️⃣First ↗️ 🇫🇷 🔟\nend", "Done.\n1 First 10\nend"),
    ],
)
def test_strip_markup(written, expected):
    assert strip_markup(written) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a*b*c, 2**3**4, snake_case_name, __init__.py, /_next_/",
        "a < b and c > d, <3, <emotion:happy>, <div>text</div>, <!-- note -->",
        "[laughs](softly), items[0](x)",
        "[note]: text",
        "~~~ three words here",
        "1984. It was\nlong ago",
        "- " * 30 + "deep",
        "© 2024 Acme™, really‼ A ↔ B♭",
    ],
)
def test_strip_markup_keeps_text_that_is_not_markdown(text):
    assert strip_markup(text) == text


def test_language_tag_variants_are_accepted():
    assert {normalise("2", tag) for tag in ("fr", "FR", "fr-CA", "fr_FR.UTF-8")} == {"deux"}


def test_docs_list_every_language():
    assert tuple(re.findall(r"\(`(\w\w)`\)", DOCS)) == LANGUAGES


@pytest.mark.parametrize("language", LANGUAGES)
def test_every_lexicon_covers_every_category(language):
    written = "-3.5, 7%, $5.25, £2.10, €3.10, ₹9.50, 2 CHF, 2024-03-15, 9:05:10, 6 pm, 40–60°C, 9 km/h, #12"
    written += ", +44 20 7946 0958, a_b@c.org, https://d.io/e?f=1&g"
    assert not re.search(r"[\d%$£€₹°/@#:+_?=&{}|]", normalise(written, language))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.text(), st.sampled_from(LANGUAGES))
def test_nonblank_input_gives_nonblank_output(text, language):
    assert bool(normalise(text, language).strip()) == bool(text.strip())


@pytest.mark.parametrize(
    "fragment",
    [
        *"9 *_`[<(a.-#>|🙂५",
        "1,",
        "1 ",
        "1-",
        "a.",
        "a@",
        "$1",
        "[a](",
        "<a ",
        "**a ",
        "- ",
        "www.",
        "![",
        '[a](b.c "',
        "*a_ ",
        "<a b='",
        "&a",
        "\n> - ",
        "👍🏽\u200d",
        "OTP 1234 ",
        "$x ",
        "\\( ",
        "\\[",
        "$$",
        "==a ",
        "II, ",
        "A. ",
    ],
)
def test_pathological_input_takes_linear_time(fragment):
    def measure_cpu_seconds(length):
        text = "x " + fragment * (length // len(fragment)) + "1"
        # timeit suspends garbage collection, whose cost depends on the other tests' objects.
        return timeit.timeit(lambda: normalise(text, guess_language(text)), timer=time.process_time, number=1)

    measure_cpu_seconds(100)
    # Eight times the text: quadratic work would take 64 times as long.
    assert measure_cpu_seconds(8000) < 24 * measure_cpu_seconds(1000) + 0.01


def test_import_loads_no_heavy_library():
    code = "import sys, gateway.text.normalise; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    )
    assert not {"torch", "babel", "unicode_rbnf", "indic_numtowords", "markdown_it", "emoji"} & set(
        result.stdout.split()
    )
