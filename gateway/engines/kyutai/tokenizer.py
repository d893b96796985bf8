"""The text side of Kyutai's models: special tokens, the tokenizer, and the split of text into words."""

import re
from collections.abc import Iterator, Mapping

from sentencepiece import SentencePieceProcessor

from gateway.errors import SetupError
from gateway.text.breaks import Break, split_breaks

WORD_BOUNDARY_TOKEN, PAD_TOKEN = 0, 3
NON_WORD_TOKENS = (WORD_BOUNDARY_TOKEN, PAD_TOKEN)


def load_tokenizer(path: str) -> SentencePieceProcessor:
    try:
        return SentencePieceProcessor(model_file=path)
    except (RuntimeError, ValueError, OSError) as error:
        raise SetupError(f"text_tokenizer_file: {path} is not a SentencePiece model") from error


def split_words(
    text: str, max_word_length: int, translation_table: Mapping[int, str | None] | None = None
) -> Iterator[str | Break]:
    """Yield the words and pauses of `text`. `translation_table` is applied outside `<break>` tags.

    A word over `max_word_length` characters is split, so that tokenizing it cannot stall the batch.
    """
    word_pattern = re.compile(rf"\S{{1,{max_word_length}}}")
    for part in split_breaks(text):
        if isinstance(part, Break):
            yield part
        else:
            translated = part.translate(translation_table) if translation_table else part
            yield from (match[0] for match in word_pattern.finditer(translated))
