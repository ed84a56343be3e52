"""A table of results over seeds, written as Markdown, CSV and a figure."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

from tf_records import storage
from tf_records.tables.write import csv_rows

Cell = tuple[str, str]
"""A row and a column."""


@dataclass
class Table:
    """Values are percentages, unless the title says otherwise."""

    name: str
    title: str
    paper: Mapping[Cell, float] = field(default_factory=dict)
    """The paper's own figures, on its own data."""
    notes: list[str] = field(default_factory=list)
    rows_are_ordered: bool = False
    """Draw a line for each column, and not points."""
    values: dict[Cell, list[float]] = field(default_factory=dict)

    def add(self, row: str, column: str, value: float) -> None:
        self.values.setdefault((row, column), []).append(value)

    def _axes(self) -> tuple[list[str], list[str]]:
        rows, columns = zip(*self.values, strict=True)
        return list(dict.fromkeys(rows)), list(dict.fromkeys(columns))

    def markdown(self) -> str:
        rows, columns = self._axes()
        lines = [["", *columns], ["---"] * (len(columns) + 1)]
        lines += [[row, *(self._shown((row, column)) for column in columns)] for row in rows]
        grid = "\n".join("| " + " | ".join(map(_as_text, line)) + " |" for line in lines)
        key = "Mean ± standard deviation over seeds" + "; the paper's figure in brackets" * bool(
            self.paper
        )
        return (
            "\n\n".join(
                [f"### {self.title}", grid, " ".join([f"{key}.", *map(_as_text, self.notes)])]
            )
            + "\n"
        )

    def _shown(self, cell: Cell) -> str:
        if cell not in self.values:
            return ""
        values = self.values[cell]
        spread = f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
        return f"{np.mean(values):.1f}{spread}" + (
            f" ({self.paper[cell]})" if cell in self.paper else ""
        )

    def write(self, folder: str) -> None:
        stem = storage.join(folder, self.name)
        storage.write_bytes(f"{stem}.md", self.markdown().encode())
        with csv_rows(f"{stem}.csv", ["row", "column", "mean", "std", "seeds", "paper"]) as write:
            for cell, values in self.values.items():
                spread = np.std(values, ddof=1) if len(values) > 1 else ""
                write([*cell, np.mean(values), spread, len(values), self.paper.get(cell, "")])
        storage.write_bytes(f"{stem}.png", self._figure())

    def _figure(self) -> bytes:
        rows, columns = self._axes()
        figure = Figure(figsize=(max(7, 0.7 * len(rows)), 4.2), layout="constrained")
        axes = figure.subplots()
        for at, column in enumerate(columns):
            cells = [self.values.get((row, column), [np.nan]) for row in rows]
            places = np.arange(len(rows)) + 0.06 * (at - (len(columns) - 1) / 2)
            spreads = [np.std(cell, ddof=1) if len(cell) > 1 else 0 for cell in cells]
            style = "o-" if self.rows_are_ordered else "o"
            means = [np.mean(cell) for cell in cells]
            axes.errorbar(places, means, np.array(spreads), fmt=style, capsize=3, label=column)
        axes.set_xticks(range(len(rows)), rows, rotation=20, ha="right", parse_math=False)
        axes.set_title(self.title, fontsize=10)
        axes.grid(axis="y", alpha=0.3)
        axes.legend(fontsize=8)
        encoded = io.BytesIO()
        figure.savefig(encoded, format="png", dpi=130)
        return encoded.getvalue()


def _as_text(words: str) -> str:
    """Keeps a user's names from being read as Markdown or HTML."""
    return "".join(f"\\{letter}" if letter in "\\|<>[]*`" else letter for letter in words)
