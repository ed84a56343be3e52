"""One table of the ways that people write a cell, for every test of what a cell means."""

import random

# Each has one meaning in any column without a unit of measure.
NUMBERS = {
    **dict.fromkeys(["1250.5", "1,250.50", "1.250,5", "1 250,5", "1\u202f250,50 €"], 1250.5),
    **dict.fromkeys(["£1,250.00", "1'250", "CHF 1\u2019250.\u2013", "1.250,-", "1.25E3"], 1250),
    **dict.fromkeys(["$(350.00)", "($350.00)", "350.00-", "-$350", "€ \u2212350", "350- €"], -350),
    **dict.fromkeys([" $-   ", "- €", "0,00"], 0),
    **dict.fromkeys(["12%", "12 %", "0,12", ".12"], 0.12),
    **dict.fromkeys([" 7 ", "007", "\uff17", "\u0667", "7.", "\u200e7", "7 USD", "7_x000D_\n"], 7),
    "12,34,567": 1234567,
}
NO_NUMBERS = [
    *("twelve", "1,2,3", "01.02.2024", "12 34", "1\n200", "--1", "$", "inf", "1e999", "#DIV/0!"),
    *("1.2k", "$5k", "3 million", "5万円", "350.00 CR", "3rd", "1½", "5²", "4+", "10-20", "-(3)"),
]
THE_24TH_OF_MARCH_2025 = [
    *("2025-03-24", "2025/3/24", "2025-03-24T10:00:00Z", "2025-03-24 10:00:00+01:00", "20250324"),
    *("24/03/2025 10:15", "3/24/25", "3/24/2025 1:00 PM", "24.3.2025", "24. 3. 25", "24-Mar-25"),
    *("March 24th, 2025", "Mon, 24 March 2025", "24Mar2025", "Mar. 24, 2025 at 5 PM"),
    *("24. März 2025", "Montag, 24. MÄRZ 2025", "24. Ma\u0308rz 2025", "24. Mrz 25"),
    *("24 mars 2025", "lundi 24 mars 2025 à 10h30", "24 de marzo de 2025", "24 de março de 2025"),
    *("2025年3月24日", "2025年03月24日(月) 10:30", "2025년 3월 24일", "\uff12025/3/24"),
]
NO_DATES = ["soon", "29 Feb 1900", "31/4/2025", "13/13/2025", "2025-13-01", "1.2025", "=2025 3 4"]
AMBIGUOUS = ["1.250", "2,500", "€1.250", "03/04/2025", "3-4-25", "03.04.2025"]
MEASURES = ["604 kg", "1,5kg", "12 KG", "12 lbs", "1.250 kg", "3 m²", "20 °C"]
DURATIONS_IN_HOURS = {
    **dict.fromkeys(
        ["3 days 16:30:00", "3 days, 16:30:00", "88:30", "88:30:00", "P3DT16H30M"], 88.5
    ),
    **dict.fromkeys(["-1 days +22:30:00", "-1 day, 22:30:00", "-01:30:00", "-PT1H30M"], -1.5),
    **dict.fromkeys(["14:30", "2:30 PM", "2:30:00 pm", "14:30:00.000000000", "PT52200S"], 14.5),
    **dict.fromkeys(["2 days", "P2D", "48:00"], 48),
    **{"12:15 AM": 0.25, "12:15 PM": 12.25, "0 days 00:00:01.800000": 0.0005},
}
NO_DURATIONS = ["16:9", "1:64", "13:00 PM", "P", "PT", "=1 2 3 4", "1:02:03:04"]
TRUTHS = ["TRUE", "true", " Yes", "1", "1.0", "WAHR", "SÍ", "y"]
FALSEHOODS = ["FALSE", "False", "no", "0", "0.0", "FAUX", "NÃO", "f"]
BLANKS = ["", " ", "N/A", "\xa0-", "unknown", "NA", "None", "0000-00-00", "_x000D_"]
PLACEHOLDERS = ["-999", "-999.00", "99999", "9999-12-31", "31.12.9999", "1753-01-01", "0001-01-01"]
NAMES = ["02134", "2134", "2134.0", "Škoda", "ŠKODA ", "#N/A", "hit a_x000D_\npost"]

EVERY = [
    *NUMBERS,
    *NO_NUMBERS,
    *THE_24TH_OF_MARCH_2025,
    *NO_DATES,
    *AMBIGUOUS,
    *MEASURES,
    *DURATIONS_IN_HOURS,
    *NO_DURATIONS,
    *TRUTHS,
    *FALSEHOODS,
    *BLANKS,
    *PLACEHOLDERS,
    *NAMES,
]


def mistyped(count):
    """Returns spellings with a character or two dropped, added or changed."""
    rng = random.Random(0)
    # Digits and separators are repeated, so that they are drawn most often.
    letters = "0123456789" * 2 + ".,-/ " * 3 + "".join(sorted({*"".join(EVERY)}))
    texts = []
    for text in rng.choices(EVERY, k=count):
        for _ in range(rng.randint(1, 2)):
            position = rng.randint(0, len(text))
            added = rng.choice(["", rng.choice(letters)])
            dropped_count = rng.randint(0, 1)
            text = text[:position] + added + text[position + dropped_count :]
        texts.append(text)
    return texts
