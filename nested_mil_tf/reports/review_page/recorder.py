"""Puts a model's answers into a memory, with all that a reviewer will need of each case."""

from collections.abc import Sequence
from typing import Self

from nested_mil_tf.inference.model_card import ModelCard, target_prefix
from nested_mil_tf.inference.outputs import task_of
from nested_mil_tf.prediction.rows import Prediction, content_digest
from nested_mil_tf.reports.review_page.cards import case_card
from nested_mil_tf.reports.review_page.large_photos import large_photos
from nested_mil_tf.reports.review_page.saved_table import decision_column, saved_cells
from nested_mil_tf.review.memory.answers import (
    AnsweredCase,
    ForReview,
    KeptPhoto,
    Question,
    Questionnaire,
    add_answers,
)
from nested_mil_tf.review.memory.database import Database
from nested_mil_tf.review.reuse.sought import photo_bytes


class Recorder:
    """Holds a memory open for one model's answers. Use it in a `with` block."""

    def __init__(self, folder: str, card: ModelCard) -> None:
        self._card = card
        self._questionnaire = Questionnaire(
            card.model_id,
            [
                Question(
                    target.name,
                    target.task,
                    target.classes,
                    target_prefix(target),
                    decision_column(target),
                )
                for target in card.targets
            ],
        )
        # A rank holds only within one call, and each class's probability would fill the file.
        self._unkept_columns = {"review_rank"}
        for target in card.targets:
            details = task_of(target).detail_columns
            self._unkept_columns.update(target_prefix(target) + name for name in details)
        self._database = Database(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._database.close()

    def add(self, predictions: Sequence[Prediction]) -> None:
        """Stores all these answers or none. Those that need a person must have been explained."""
        cases = [self._answered_case(prediction) for prediction in predictions]
        add_answers(self._database, self._questionnaire, cases)

    def _answered_case(self, prediction: Prediction) -> AnsweredCase:
        row = prediction.row
        shown_similar = prediction.similar if prediction.needs_person else ()
        return AnsweredCase(
            id=prediction.bag.id,
            content=content_digest(prediction.bag),
            cells={name: cell for name, cell in row.items() if name not in self._unkept_columns},
            mentioned_ids=[
                *(reuse.case for reuse in prediction.reuses),
                *(other.case for other in shown_similar),
            ],
            for_review=self._for_review(prediction) if prediction.needs_person else None,
        )

    def _for_review(self, prediction: Prediction) -> ForReview:
        large = large_photos(prediction, self._card.stored_size)
        photos = [
            KeptPhoto(photo.sub_bag, photo.name, photo_bytes(photo), large_copy)
            for photo, large_copy in zip(prediction.bag.photos, large, strict=True)
        ]
        *signs, priority = prediction.urgency
        return ForReview(
            card=case_card(prediction, self._card),
            saved_cells=saved_cells(prediction, self._card),
            photos=photos,
            is_spot_check=prediction.row["spot_check"],
            # As the bits of a number, the signs sort as they do in a tuple.
            tier=sum(int(sign) << bit for bit, sign in enumerate(reversed(signs))),
            priority=priority,
        )
