"""True and false as spreadsheets, databases and people write them, in lower case."""

from collections.abc import Collection

_PLAIN_PAIRS = (("1", "0"), ("true", "false"), ("yes", "no"))
# Alone, one of these may be something else: N is north, F is female and SI is Slovenia.
_OTHER_PAIRS = (
    *(("t", "f"), ("y", "n")),
    *(("wahr", "falsch"), ("ja", "nein"), ("waar", "onwaar"), ("ja", "nee")),
    *(("vrai", "faux"), ("oui", "non"), ("verdadero", "falso"), ("sí", "no"), ("si", "no")),
    *(("vero", "falso"), ("sì", "no"), ("verdadeiro", "falso"), ("sim", "não")),
)

TRUTH_DIGITS = {
    word: digit
    for pair in (*_PLAIN_PAIRS, *_OTHER_PAIRS)
    for word, digit in zip(pair, "10", strict=True)
}
"""Maps each spelling to 1 or 0."""


def are_truth_values(words: Collection[str]) -> bool:
    """Whether there are any of these lower-case words, and each of them says true or false."""
    complete_pairs = [pair for pair in _OTHER_PAIRS if set(pair).issubset(words)]
    spellings = {word for pair in (*_PLAIN_PAIRS, *complete_pairs) for word in pair}
    return bool(words) and spellings.issuperset(words)
