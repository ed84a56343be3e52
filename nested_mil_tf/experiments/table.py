"""A table of results over seeds, written as Markdown, CSV and a figure, with its claims."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure

from nested_mil_tf.experiments.claims import Claim
from tf_records import storage
from tf_records.tables.write import csv_rows

Cell = tuple[str, str]
"""The name of a row and the name of a column."""

_CLAIMS_HEADER = ("Claim", "The paper's gap", "Ours, with its paired 95% interval", "Verdict")
_MARKUP_CHARACTERS = "\\|<>[]*`"
# In the figure, a row's points lie this far apart, so that their error bars don't overlap.
_COLUMN_SPACING = 0.06


@dataclass
class Table:
    """One of the papers' tables. Values are percentages, unless the title says otherwise."""

    name: str
    """The name of its files, without the extension."""
    title: str
    paper: Mapping[Cell, float] = field(default_factory=dict)
    """The figures that the paper reports, on the paper's data."""
    notes: list[str] = field(default_factory=list)
    rows_are_ordered: bool = False
    """Whether the figure joins each column's points by a line."""
    claims: Sequence[Claim] = ()
    values: dict[Cell, list[float]] = field(default_factory=dict)
    """Each cell's value for each seed."""

    def add(self, row: str, column: str, value: float) -> None:
        """Adds one seed's value to a cell. Rows and columns appear in the order of first use."""
        self.values.setdefault((row, column), []).append(value)

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for row, _ in self.values))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, column in self.values))

    def markdown(self) -> str:
        """Returns the title, the table, the notes, and the verdict on each claim."""
        lines = []
        for row in self.rows:
            lines.append([row, *(self._cell_text((row, column)) for column in self.columns)])
        key = "Mean ± standard deviation over seeds"
        if self.paper:
            key += "; the paper's figure in brackets"
        notes = " ".join([f"{key}.", *map(_escape, self.notes)])
        parts = [f"### {self.title}", _grid(["", *self.columns], lines), notes]
        if self.claims:
            parts.append(_grid(_CLAIMS_HEADER, map(_claim_cells, self.claims)))
        return "\n\n".join(parts) + "\n"

    def write(self, folder: str) -> None:
        """Writes NAME.md, NAME.csv and NAME.png into the folder."""
        stem = storage.join(folder, self.name)
        storage.write_bytes(f"{stem}.md", self.markdown().encode())
        with csv_rows(f"{stem}.csv", ["row", "column", "mean", "std", "seeds", "paper"]) as write:
            for cell, values in self.values.items():
                spread = np.std(values, ddof=1) if len(values) > 1 else ""
                write([*cell, np.mean(values), spread, len(values), self.paper.get(cell, "")])
        storage.write_bytes(f"{stem}.png", self._draw_png())

    def _cell_text(self, cell: Cell) -> str:
        """Returns a cell as "72.0 ± 2.8 (75.9)": mean, deviation, and the paper's figure."""
        if cell not in self.values:
            return ""
        values = self.values[cell]
        text = f"{np.mean(values):.1f}"
        if len(values) > 1:
            text += f" ± {np.std(values, ddof=1):.1f}"
        if cell in self.paper:
            text += f" ({self.paper[cell]})"
        return text

    def _draw_png(self) -> bytes:
        """Returns a chart with the rows along the bottom, and a series for each column."""
        rows = self.rows
        figure = Figure(figsize=(max(7, 0.7 * len(rows)), 4.2), layout="constrained")
        axes = figure.subplots()
        style = "o-" if self.rows_are_ordered else "o"
        middle = (len(self.columns) - 1) / 2
        for position, column in enumerate(self.columns):
            cells = [self.values.get((row, column), [np.nan]) for row in rows]
            x_positions = np.arange(len(rows)) + _COLUMN_SPACING * (position - middle)
            means = [np.mean(values) for values in cells]
            spreads = [np.std(values, ddof=1) if len(values) > 1 else 0 for values in cells]
            axes.errorbar(x_positions, means, np.array(spreads), fmt=style, capsize=3, label=column)
        axes.set_xticks(range(len(rows)), rows, rotation=20, ha="right", parse_math=False)
        axes.set_title(self.title, fontsize=10)
        axes.grid(axis="y", alpha=0.3)
        axes.legend(fontsize=8)
        encoded = io.BytesIO()
        figure.savefig(encoded, format="png", dpi=130)
        return encoded.getvalue()


def _claim_cells(claim: Claim) -> list[str]:
    """Returns the claim's row: its statement, the paper's gap, ours, and the verdict."""
    gap, verdict = claim.judged()
    papers = "" if claim.paper_gain is None else f"{claim.paper_gain:+.1f}"
    ours = f"{gap.gain:+.1f} ({gap.low:+.1f} to {gap.high:+.1f})" if gap else ""
    return [claim.statement, papers, ours, verdict]


def _grid(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_escape, line))} |" for line in lines)


def _escape(text: str) -> str:
    """Keeps a user's names from being read as Markdown or HTML."""
    return "".join(f"\\{letter}" if letter in _MARKUP_CHARACTERS else letter for letter in text)
