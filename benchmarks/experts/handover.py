"""The cases of a cross-validated run as one table for the peers, beside our own answers."""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

from nested_mil_tf.inference.model import TargetModel
from nested_mil_tf.inference.model_files import load_target
from nested_mil_tf.reports.results import load_folds, pool_folds
from nested_mil_tf.runs.run_folder import TargetFolder
from nested_mil_tf.tabular.reader import parse_column, sentence_columns
from nested_mil_tf.tabular.sentence_encoder import SMALL_ENCODER, SentenceEncoder
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.features import (
    can_summarise,
    cells_of,
    fit_feature_pooling,
    summarise_bags,
)
from tf_records.records import Records


class ScoredCases(NamedTuple):
    """One target's cases. A class is its number, and an amount is the logarithm of 1 more."""

    name: str
    is_amount: bool
    table: pd.DataFrame
    """`peers.py` says what its columns are."""
    our_answers: np.ndarray


def scored_cases(records: Records, folder: TargetFolder) -> ScoredCases:
    """Returns the cases that the run's folds held out, with all that a peer may learn from."""
    model = load_target(folder)
    records = model.target_records(records)
    folds = load_folds(folder, records)
    results = pool_folds(folds)
    is_amount = model.spec.amount is not None
    if is_amount:
        amounts = records.amounts(results.bags)
        if amounts.min() < 0:
            sys.exit("The figure for amounts is that of their logarithms, so none may be negative.")
        truth = np.log1p(amounts)
        our_answers = np.log1p(results.estimates[:, 0])
    else:
        truth = results.targets.argmax(axis=1)
        our_answers = results.given.argmax(axis=1)
    fold_numbers = np.repeat(np.arange(len(folds)), [len(fold.bags) for fold in folds])
    roles = pd.DataFrame({"target": truth, "group": results.groups, "fold": fold_numbers})
    parts = [
        roles,
        _photo_features(records, model, results.bags),
        _columns(records, model, results.bags),
    ]
    return ScoredCases(model.spec.name or "label", is_amount, pd.concat(parts, axis=1), our_answers)


def _photo_features(records: Records, model: TargetModel, bags: np.ndarray) -> pd.DataFrame:
    """Returns the features of the model's frozen backbones, pooled as our linear head's are."""
    workspace = Workspace(records, bags)
    pooled_by_encoder = {}
    for member in model.members:
        encoder = workspace.encoder(member.spec.config, member.spec.encoder_plan)
        if can_summarise(encoder) and encoder.key not in pooled_by_encoder:
            pooling = fit_feature_pooling(workspace, encoder, bags)
            pooled_by_encoder[encoder.key] = summarise_bags(workspace, encoder, pooling, bags)
    return pd.DataFrame(np.hstack(list(pooled_by_encoder.values()))).add_prefix("photo_")


def _columns(records: Records, model: TargetModel, bags: np.ndarray) -> pd.DataFrame:
    """Returns the cells as our reader parses them, and each text's sentence vector."""
    columns = records.schema.columns
    cells = cells_of(records, bags)
    table = pd.DataFrame(index=range(len(bags)))
    for position, column in enumerate(columns):
        kind = "number" if column.kind == "date" else column.kind
        table[f"{kind}_{position}"] = parse_column(column, cells[:, position]).values
    if with_text := sentence_columns(columns):
        ours = model.stack.experts.encoder.sentences if model.stack else None
        encoder = ours or SentenceEncoder.from_checkpoint(SMALL_ENCODER)
        vectors = [encoder.embed(table[f"text_{position}"].tolist()) for position in with_text]
        table = table.join(pd.DataFrame(np.hstack(vectors)).add_prefix("sentence_"))
    return table
