"""How the pages write numbers. An unknown figure, None, is a dash."""

from tf_records.tables.amounts import decimal_places

_UNKNOWN = "\N{EN DASH}"
_SIGNIFICANT_DIGITS = 3
_LARGEST_IN_FULL = 1e15
_SMALLEST_ABBREVIATED = 1e4
_ABBREVIATIONS = {"bn": 1e9, "M": 1e6, "k": 1e3}


def percent(share: float | None) -> str:
    """Writes a share as "92.3%". It never rounds to 0% or 100%, which mean none and all."""
    if share is None:
        return _UNKNOWN
    if share in (0, 1):
        return f"{share:.0%}"
    return f"{min(max(share, 0.001), 0.999):.1%}"


def promised_percent(share: float) -> str:
    """Writes a share as the user gave it: "95%", or "99.5%"."""
    return f"{100 * share:g}%"


def points(change: float) -> str:
    """Writes a change in a share in percentage points, with its sign: "+2.5"."""
    rounded = round(100 * change, 1)
    return _with_minus_sign(f"{rounded:+.1f}") if rounded else "0.0"


def ratio(value: float | None) -> str:
    """Writes a ratio as a percentage that may pass 100: "1,250%"."""
    return _UNKNOWN if value is None else f"{amount(100 * value)}%"


def amount(value: float | None) -> str:
    """Writes three significant digits, and every digit before the point: "1.23", "12,345"."""
    if value is None:
        return _UNKNOWN
    if value == 0 or 1 / _LARGEST_IN_FULL < abs(value) < _LARGEST_IN_FULL:
        return _with_minus_sign(f"{value:z,.{decimal_places(value, _SIGNIFICANT_DIGITS)}f}")
    return _with_minus_sign(f"{value:.2e}")


def signed_amount(change: float) -> str:
    """Writes a change in an amount, with a plus before a rise."""
    sign = "+" if change > 0 else ""
    return sign + amount(change)


def decimal(value: float | None) -> str:
    """Writes a number with three decimals."""
    return _UNKNOWN if value is None else _with_minus_sign(f"{value:z.3f}")


def signed_decimal(change: float) -> str:
    """Writes a change with three decimals, and a plus before a rise that shows in them."""
    sign = "+" if round(change, 3) > 0 else ""
    return sign + decimal(change)


def tick_label(tick: float) -> str:
    """Writes a number briefly, for an axis: "2,500", "25k", "2.5M"."""
    for suffix, unit in _ABBREVIATIONS.items():
        if abs(tick) >= max(unit, _SMALLEST_ABBREVIATED):
            return _with_minus_sign(f"{tick / unit:,g}{suffix}")
    return _with_minus_sign(f"{tick:z,g}")


def grouped(count: int) -> str:
    """Writes a whole number with commas between its thousands."""
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    """Writes a count with its noun: "1 case", "1,200 cases", "3 classes"."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{grouped(count)} {noun}{ending}"


def _with_minus_sign(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
