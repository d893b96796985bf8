"""The marks that end sentences and clauses, and the scripts that have no spaces between words."""

# The marks and ranges that the console needs are repeated in static/lib/boundaries.js.

UNAMBIGUOUS_SENTENCE_MARKS = tuple("!?。！？؟।॥")
AMBIGUOUS_SENTENCE_MARKS = (".", "…")  # they also end abbreviations and hesitations
SENTENCE_MARKS = UNAMBIGUOUS_SENTENCE_MARKS + AMBIGUOUS_SENTENCE_MARKS
CLAUSE_MARKS = tuple(",;:—–،؛，、；")
CLOSING_MARKS = "\"')]»”’」』）"  # quotes and brackets that may follow a sentence mark
UNSPACED_MARKS = "。！？，、；"  # Chinese and Japanese punctuation, which no space follows

# The *_RANGES are the contents of regex character classes.
# Chinese and Japanese, including their punctuation and full-width forms.
CJK_RANGES = r"\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff"
# Thai, Lao, Tibetan, Burmese and Khmer. Finding their word boundaries requires a dictionary.
SOUTHEAST_ASIAN_RANGES = r"\u0e00-\u109f\u1780-\u17ff"
UNSPACED_RANGES = CJK_RANGES + SOUTHEAST_ASIAN_RANGES
# Kana and common ideographs. Each is about a syllable, and can be timed as a word; a Thai letter cannot.
SYLLABIC_RANGES = r"\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fff"

# The scripts of UNSPACED_RANGES as ISO 15924 codes, and as the first word of Unicode character names.
UNSPACED_SCRIPT_CODES = frozenset({"Hans", "Hant", "Jpan", "Khmr", "Laoo", "Mymr", "Thai", "Tibt"})
UNSPACED_SCRIPT_NAMES = frozenset({"CJK", "KHMER", "LAO", "MYANMAR", "THAI", "TIBETAN"})
# The languages whose tokens Whisper's reference code does not group at spaces. It omits Khmer and Tibetan.
WHISPER_UNSPACED_LANGUAGES = frozenset({"zh", "ja", "th", "lo", "my", "yue"})
