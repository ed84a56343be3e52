import keras
import numpy as np

from nested_mil_tf import parts
from tests.commands.samples import manual_example
from tests.nested_mil_tf.builders import noise_pixels, normal


def test_the_manuals_model_learns_and_survives_saving(tmp_path):
    made = {}
    exec(manual_example("docs/networks.md", "python", "parts.MimlStream"), made)
    inputs, model = [made["bags"], made["mask"]], made["model"]
    scores = model.predict(inputs, verbose=0)
    assert np.mean((scores > 0) == made["labels"]) > 0.9
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(again.predict(inputs, verbose=0), scores)


def test_the_privileged_loss_is_equation_8():
    targets, scores, slack = normal(4, 3) > 0, normal(4, 3, seed=1), normal(4, 3, seed=2)
    loss = ((2 * targets - 1 - scores) ** 2).sum(axis=1)
    expected = loss + 0.1 * (loss - slack.sum(axis=1)) ** 2
    np.testing.assert_allclose(parts.privileged_loss(targets, scores, slack, 0.1), expected, 1e-5)


def test_a_neutral_instance_embeds_as_its_bags_mean_inside_a_saved_model(tmp_path):
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
    tower = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), dense])
    inputs = [keras.Input((3, 4, 4, 3)), keras.Input((3,), dtype="bool")]
    keras.Model(inputs, parts.NeutralInstance(tower)(*inputs)).save(tmp_path / "model.keras")
    photos, present = np.float32(noise_pixels(3, 4)), np.array([[True, True, False]])
    model = keras.saving.load_model(tmp_path / "model.keras")
    neutral, mean = model.predict([photos[None], present], verbose=0), np.mean(tower(photos[:2]), 0)
    assert np.linalg.norm(tower(neutral)[0] - mean) < 0.02 * np.linalg.norm(mean)
