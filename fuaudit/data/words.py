"""Text as word numbers. Words are hashed, so there is no vocabulary to fit or to leak."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

VOCABULARY = 1 << 14
LONGEST_TEXT = 256
_WORD = re.compile(r"\w+(?:'\w+)?|[^\w\s]")


@lru_cache(maxsize=1 << 18)
def _number(word: str) -> int:
    return 1 + zlib.crc32(word.encode()) % (VOCABULARY - 1)


def word_numbers(text: str, most: int = LONGEST_TEXT) -> list[int]:
    return [_number(word[0]) for word in islice(_WORD.finditer(text.casefold()), most)]


def words_by_number(texts: Iterable[object]) -> dict[int, str]:
    """Several words share a number, and the commonest in `texts` is taken."""
    counts = Counter(word for text in texts for word in _WORD.findall(str(text).casefold()))
    return {_number(word): word for word, _ in reversed(counts.most_common())}
