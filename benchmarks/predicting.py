"""`predict` with DINOv2-small once the model is loaded. The peer stops at the embeddings."""

import nested_mil_tf
from benchmarks.bench import Bench
from benchmarks.manifests import read_manifest, some_bags
from benchmarks.processes import own_process
from benchmarks.rows import Row
from benchmarks.timing import median_seconds
from benchmarks.training_parts import records_of
from nested_mil_tf.prediction.earlier_photos import EarlierPhotos
from nested_mil_tf.prediction.model_choice import ModelChoice
from nested_mil_tf.prediction.rows import predictions
from tf_records.sources import read_source


def run(bench: Bench) -> list[Row]:
    count, side = bench.size((48, 168), smoke=(12, 28))
    photos, folder = some_bags(read_manifest(bench.shapes), count), bench.scratch / "run"
    # How well the head has learnt changes no timing.
    options = nested_mil_tf.TrainOptions(
        recipe="quick", epochs=1, backbone="dinov2_small", image_size=side
    )
    nested_mil_tf.train(records_of(photos, bench.scratch).folder, folder, options)
    served = ModelChoice(folder, precision=bench.precision).open()
    bags = list(read_source(str(bench.scratch / "manifest.csv")).bags)

    def ours() -> None:
        with EarlierPhotos(None, served.card.copy_threshold) as earlier:
            list(predictions(served, bags, earlier))

    arguments = photos["path"].tolist(), side, bench.precision
    with own_process("benchmarks.peers.dinov2:embeddings_of", *arguments) as peer:
        our_seconds, peer_seconds = median_seconds(ours, peer, repeats=bench.repeats)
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
