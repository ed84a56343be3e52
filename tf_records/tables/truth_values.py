"""True and false as spreadsheets, databases and people write them."""

import re
from collections.abc import Collection

_CLEAR_PAIRS = (("1", "0"), ("true", "false"), ("yes", "no"))
# Alone, one of these may be something else: N is north, F is female and SI is Slovenia.
_DOUBTFUL_PAIRS = (
    *(("t", "f"), ("y", "n")),
    *(("wahr", "falsch"), ("ja", "nein"), ("waar", "onwaar"), ("ja", "nee")),
    *(("vrai", "faux"), ("oui", "non"), ("verdadero", "falso"), ("sí", "no"), ("si", "no")),
    *(("vero", "falso"), ("sì", "no"), ("verdadeiro", "falso"), ("sim", "não")),
)

TRUTH_DIGITS = {
    word: digit
    for pair in (*_CLEAR_PAIRS, *_DOUBTFUL_PAIRS)
    for word, digit in zip(pair, "10", strict=True)
}
"""Maps each spelling, in lower case, to "1" or "0"."""

_TICK_DIGITS = TRUTH_DIGITS | {"x": "1", "✓": "1", "✔": "1", "-": "0"}


def are_truth_values(words: Collection[str]) -> bool:
    """Whether `words`, in lower case, is not empty, and each of them says true or false.

    A word such as `n` counts only if its opposite is there too.
    """
    complete_pairs = [pair for pair in _DOUBTFUL_PAIRS if set(pair).issubset(words)]
    spellings = {word for pair in (*_CLEAR_PAIRS, *complete_pairs) for word in pair}
    return bool(words) and spellings.issuperset(words)


def parse_tick(cell: str) -> bool | None:
    """Reads a cell that is known to be a tick box, such as 1.0, yes or x. None if it is neither."""
    word = re.sub(r"[.,]0+$", "", cell.casefold())
    if word not in _TICK_DIGITS:
        return None
    return _TICK_DIGITS[word] == "1"
