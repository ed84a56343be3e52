"""How a cell of text or a category is cut up, for the graph and for Python alike."""

MOST_CHARACTERS, MOST_WORD_CHARACTERS, PIECE_LENGTH = 2000, 32, 4
ACCENTS = "[\u0300-\u036f]"
# Chinese and Japanese, with the voicing and length marks that belong to no script.
_UNSPACED = "\\p{Han}\\p{Hiragana}\\p{Katakana}\u3099\u309a\u30fc"
# These have no spaces either, but letters: a word is several of them.
_UNSPACED_LETTERS = "\\p{Thai}\\p{Lao}\\p{Khmer}\\p{Myanmar}"
BETWEEN_WORDS = rf"[^\pL\pM\pN]|[{_UNSPACED}]"
BETWEEN_RUNS = {f"[^{_UNSPACED}]+": [1, 2], f"[^{_UNSPACED_LETTERS}]+": [3]}
"""For scripts without spaces, with the lengths of the pieces that a run is cut into."""

MOST_NAME_CHARACTERS = 256
# A spreadsheet or a data frame turns the code 7 into 7.0. But 7.000 may be thousands.
POINT_ZERO = (r"^(-?[0-9]+)[.,]00?$", r"\1")
# Excel saves the postcode 02134 as 2134.
LEADING_ZEROS = (r"^0+([0-9]+)$", r"\1")
