"""Where a workbook's HYPERLINK formula leads."""

import re
from collections.abc import Callable

from openpyxl.formula.tokenizer import Token, Tokenizer
from openpyxl.utils import coordinate_to_tuple

from tf_records.tables.cells import fault

_CELL = re.compile(r"\$?[A-Z]{1,3}\$?\d+")
_JOINERS = ("&", "CONCATENATE(", "CONCAT(", "_xlfn.CONCAT(")


def is_link_formula(formula: str) -> bool:
    return formula.lstrip("= ").upper().startswith("HYPERLINK(")


def link_arguments(formula: str, cell_at: Callable[[int, int], str]) -> list[str]:
    """The target and any text, for as long as they only join texts and cells of the sheet."""
    arguments, text, depth = [], "", 0
    tokens = [token for token in Tokenizer(formula).items if token.type != Token.WSPACE]
    for token in tokens[1:]:
        closes = token.subtype == Token.CLOSE
        if depth == 0 and (closes or token.type == Token.SEP):
            arguments.append(text)
            text = ""
        elif token.subtype == Token.TEXT:
            text += token.value[1:-1].replace('""', '"')
        elif _CELL.fullmatch(token.value):
            cell = cell_at(*coordinate_to_tuple(token.value.replace("$", "")))
            if fault(cell):
                break
            text += cell
        elif token.value in _JOINERS or closes or token.type == Token.SEP:
            depth += (token.subtype == Token.OPEN) - closes
        else:
            break
    return arguments
