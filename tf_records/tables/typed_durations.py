"""Durations and times of day as programs write them: 3 days 16:30:12, 88:30, 2:30 PM and P3DT16H.

Each is a number of days, as it is in a spreadsheet. So `3 days` means the same beside them.
"""

from tf_records.tables.grammar import Rewrites, rewritten

DAY = "day"
"""Their unit."""
PARTS_IN_A_DAY = (1, 24, 24 * 60, 24 * 60 * 60)

_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"

DURATION_PARTS: Rewrites = (
    (r"^[ \t]+|[ \t]+$", ""),
    (r"^(?:=.*|-?pt?)$", ""),
    (r"^12(:[\d:.]+ ?[ap]m)$", r"0\1"),
    (r"^((?:0?\d|1[01]):[\d:.]+) ?am$", r"\1"),
    (r"^((?:0?\d|1[01]):[\d:.]+) ?pm$", r"0.5 days \1"),
    (r"^([-+]?\d+:)", r"0 days \1"),
    # The days and the clock each have a sign: pandas writes minus an hour as -1 days +23:00:00.
    (rf"^(-?\d+|0\.5) days?,? (?:\+|(-))?{_CLOCK}$", r"=\1 \2\3 \2\4 \20\5"),
    (
        r"^(-?)p(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?$",
        r"=\10\2 \10\3 \10\4 \10\5",
    ),
    (r"^(?:=(.*)|.*)$", r"\1"),
)
"""Leaves `DAYS HOURS MINUTES SECONDS`; nothing is left of any other text."""


def duration_in_days(plain_text: str) -> float | None:
    """Returns the days that a duration or a time of day comes to, or None for other text."""
    if not (parts := rewritten(plain_text, DURATION_PARTS).split()):
        return None
    return sum(float(part) / count for part, count in zip(parts, PARTS_IN_A_DAY, strict=True))
