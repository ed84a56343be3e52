"""How the page writes numbers."""

from tf_records.tables.amounts import places

_UNKNOWN = "\N{EN DASH}"
_MINUS = "\N{MINUS SIGN}"
_LONGEST_IN_FULL = 1e15


def percent(share: float | None) -> str:
    """Never rounds to all or to none."""
    if share is None:
        return _UNKNOWN
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def promised_percent(share: float) -> str:
    """Writes a share as the user gave it: 95%, or 99.5%."""
    return f"{100 * share:g}%"


def points(change: float) -> str:
    """A change in a share, in percentage points with its sign."""
    rounded = round(100 * change, 1)
    return f"{rounded:+.1f}".replace("-", _MINUS) if rounded else "0.0"


def ratio(value: float | None) -> str:
    """A percentage that may pass 100."""
    return _UNKNOWN if value is None else f"{amount(100 * value)}%"


def amount(value: float | None) -> str:
    """Three significant digits, and every digit before the point."""
    if value is None:
        return _UNKNOWN
    in_full = not value or 1 / _LONGEST_IN_FULL < abs(value) < _LONGEST_IN_FULL
    return (f"{value:z,.{places(value, 3)}f}" if in_full else f"{value:.2e}").replace("-", _MINUS)


def signed_amount(change: float) -> str:
    return "+" * (change > 0) + amount(change)


def brief(tick: float) -> str:
    """For an axis: 2,500, 25k, 2.5M."""
    for size, letter in ((1e9, "bn"), (1e6, "M"), (1e3, "k")):
        if abs(tick) >= max(size, 1e4):
            return f"{tick / size:,g}{letter}".replace("-", _MINUS)
    return f"{tick:z,g}".replace("-", _MINUS)


def decimal(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:z.3f}".replace("-", _MINUS)


def signed_decimal(change: float) -> str:
    return "+" * (round(change, 3) > 0) + decimal(change)


def grouped(count: int) -> str:
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{grouped(count)} {noun}{'' if count == 1 else plural}"
