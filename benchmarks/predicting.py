"""`predict` with DINOv2-small once the model is loaded. The peer stops at the embeddings."""

import nested_mil_tf as mil
from benchmarks.benchmark import Conditions, Row
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.measuring import median_seconds, separate_process
from benchmarks.training_parts import records_of
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.prediction.rows import predictions
from nested_mil_tf.review.reuse.earlier_photos import EarlierPhotos
from tf_records.sources import read_source


def run(conditions: Conditions) -> list[Row]:
    """Times our way from photos' files to rows, and the peer's from the same files."""
    side = conditions.size(168, smoke=28)
    photos = some_bags(read_manifest(conditions.shapes), conditions.size(48, smoke=12))
    run_folder = conditions.scratch / "run"
    # How well the head has learnt changes no timing.
    options = mil.TrainOptions(recipe="quick", epochs=1, backbone="dinov2_small", image_size=side)
    mil.train(records_of(photos, conditions.scratch).folder, run_folder, options)
    served = ModelChoice(run_folder, precision=conditions.precision).open()
    bags = list(read_source(str(conditions.scratch / "manifest.csv")).bags)

    def ours() -> None:
        with EarlierPhotos(None, served.card.copy_threshold) as earlier:
            list(predictions(served, bags, earlier))

    arguments = (photos["path"].tolist(), side, conditions.precision)
    with separate_process("benchmarks.peers.dinov2:embeddings_of", *arguments) as peer:
        our_seconds, peer_seconds = median_seconds(ours, peer, repeats=conditions.repeats)
    return [
        Row(
            work="`predict` with DINOv2-small",
            against="PyTorch, to the embeddings",
            ours=len(photos) / our_seconds,
            peer=len(photos) / peer_seconds,
            unit="photos/s",
            at_least=1.2,
            sizes=f"{len(photos)} photos at {side} px",
        )
    ]
