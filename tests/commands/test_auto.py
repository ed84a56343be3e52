"""`auto`'s steps against its deadline, on a machine whose clock and speed the tests set."""

import json
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

import nested_mil_tf as mil
from nested_mil_tf.calibration.out_of_fold import OutOfFoldScores
from nested_mil_tf.inference.model_files import load_model
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.search.auto import Auto
from nested_mil_tf.search.deadline import OtherWork
from nested_mil_tf.search.plan import Plan, Step, evaluates_in_float32, write_plan
from nested_mil_tf.search.timings import Timings, backbone_pass, gigaflops_a_photo
from nested_mil_tf.tabular.sentence_encoder import SIGLIP_ENCODER, SMALL_ENCODER
from nested_mil_tf.tasks.one_label import OneLabel
from nested_mil_tf.train_loop.workspace import Workspace
from nested_mil_tf.training.target_setup import learning_problem, starting_config
from nested_mil_tf.trials.candidates import Candidate
from nested_mil_tf.trials.search import Search
from nested_mil_tf.trials.sentences import SentenceReading
from tests.commands import samples
from tests.commands.samples import interrupt_at, read_rows, weights
from tf_records.records import Records

SIGLIP = "siglip2_base at 224 px"
DINO_BASE = "dinov2_base at 168 px"
DINO = "dinov2_small at 168 px"
LARGER_DINO = "dinov2_small at 224 px"
RESNET = "resnet18 at 160 px"
TRAINING_PHOTOS = 128


def on_fewer(label, photos):
    return f"{label}, trained on {photos} of a view's photos"


@dataclass
class Machine:
    """Time passes only when a test says so.

    At the usual speed, the features of `four_photos` take 453 s with SigLIP, 333 s with the larger
    DINOv2, 88 s with the smaller (156 s at 224 px), and 24 s with ResNet-18.
    """

    now: float = 0.0
    seconds_a_gigaflop: float = 0.1
    slower: dict = field(default_factory=dict)
    """By backbone, how many times as slow it is as its gigaflops suggest."""
    download_seconds: float = 0.0
    downloaded: list = field(default_factory=list)

    def seconds_a_photo(self, config):
        usual = self.seconds_a_gigaflop * gigaflops_a_photo(config)
        return usual * self.slower.get(config.backbone, 1)

    def download(self, config):
        if config.backbone not in self.downloaded:
            self.downloaded.append(config.backbone)
            self.now += self.download_seconds


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()

    def measure(timings, config):
        timings.load(config)
        return machine.seconds_a_photo(config)

    monkeypatch.setattr("nested_mil_tf.search.deadline.monotonic", lambda: machine.now)
    monkeypatch.setattr(Timings, "_measure", measure)
    return machine


@pytest.fixture(scope="module")
def four_photos(tmp_path_factory):
    """Records of 32 cases to learn from and 8 to test on, each with four photos of one view."""
    folder = tmp_path_factory.mktemp("four_photos")
    rows = [
        row | {"path": f"{int(row['bag_id']) % 3 + 6 * copy}_0.png", "copy": copy}
        for row in read_rows(samples.claims(folder, bags=40))
        if row["path"].endswith("_0.png")
        for copy in range(4)
    ]
    mil.records(samples.write_rows(folder / "four.csv", rows), folder / "records")
    return folder / "records"


@dataclass
class ScriptedCandidate:
    """A candidate whose score is given. Each point of score is a standard error."""

    label: str
    config: object
    score: float
    out_of_fold = SimpleNamespace(bags=np.arange(32))

    @property
    def figures(self):
        return {"score": self.score}

    @property
    def members(self):
        return [self]

    def clearly_beats(self, other, standard_errors=1):
        return self.score > other.score + standard_errors

    def blended_with(self, other):
        return replace(self, score=-1)

    def on(self, bags):
        return self


class ScriptedSearch:
    """A search that trains nothing, and lets the time pass that its work would take."""

    announce = True

    def __init__(self, machine, workspace, scores, candidate_seconds):
        self.machine, self.scores, self.candidate_seconds = machine, scores, candidate_seconds
        self.runner = SimpleNamespace(
            slowest_config_seconds=0.0, records=workspace.records, task=workspace.task
        )
        self.folds, self.first_fold_only = range(5), False
        self.tried, self.published = [], []

    def pilot(self, config):
        self.runner.slowest_config_seconds = self.candidate_seconds / len(self.folds)

    def attempt(self, label, config, first_fold_only=False):
        if backbone_pass(config) not in {backbone_pass(earlier.config) for earlier in self.tried}:
            photos = TRAINING_PHOTOS * (config.photos_a_view or 4) / 4
            self.machine.now += photos * self.machine.seconds_a_photo(config)
        self.machine.now += self.candidate_seconds
        self.runner.slowest_config_seconds = self.candidate_seconds
        self.tried.append(ScriptedCandidate(label, config, self.scores.get(label, 0)))
        return self.tried[-1]

    def publish(self, candidate):
        self.published.append((candidate.label, self.machine.now))

    def refitted(self, candidate):
        return candidate


@pytest.fixture
def search(machine, four_photos, tmp_path, monkeypatch):
    """Gives a function that runs `auto` among the real backbones, of which it loads none."""
    monkeypatch.setattr(Workspace, "encoder", lambda _, config: machine.download(config))

    def run(name="run", scores=None, candidate_seconds=1, other=None, records=four_photos, **flags):
        options, records = mil.TrainOptions(**flags), Records(str(records))
        problem = learning_problem(records, options)
        config = starting_config(problem, "float32")
        workspace = Workspace(records, records.labelled("train", "validation"))
        path = str(tmp_path / f"{name}.json")
        sentences = SentenceReading.offered(workspace, options)
        auto = Auto(problem, config, options, workspace, path, other or OtherWork(), sentences)
        scripted = ScriptedSearch(machine, workspace, scores or {}, candidate_seconds)
        best = auto.recipe(config)(scripted)
        labels = [candidate.label for candidate in scripted.tried]
        return SimpleNamespace(best=best, labels=labels, auto=auto, path=path, **vars(scripted))

    return run


@pytest.mark.parametrize(
    ("minutes", "first"),
    [
        (15, SIGLIP),
        (9, on_fewer(SIGLIP, 3)),
        (6, on_fewer(SIGLIP, 2)),
        (4, on_fewer(DINO_BASE, 2)),
        (3, DINO),
        (1.2, on_fewer(DINO, 2)),
        (0.6, RESNET),
    ],
)
def test_it_starts_with_the_strongest_backbone_that_fits_and_ends_in_time(
    search, machine, minutes, first
):
    found = search(time_budget=minutes)
    assert found.labels[0] == found.published[0][0] == first
    assert machine.now <= 60 * minutes
    # The cheapest is timed for them all, and no other is fetched unless it is tried.
    assert set(machine.downloaded) == {"resnet18", *(one.config.backbone for one in found.tried)}


def test_a_budget_that_nothing_fits_still_gives_a_model(search):
    assert search(time_budget=0.1).labels == [on_fewer(RESNET, 3)]


def test_a_backbone_that_is_slower_than_it_looked_gives_way(search, machine):
    machine.slower = {"siglip2_base": 2}
    assert search(time_budget=15).labels[0] == on_fewer(SIGLIP, 2)


@pytest.mark.parametrize(
    ("minutes", "backbones"),
    [
        (15, [SIGLIP]),
        (20, [SIGLIP, DINO, RESNET]),
        (40, [SIGLIP, DINO_BASE, DINO, LARGER_DINO, RESNET]),
    ],
)
def test_other_backbones_are_tried_only_in_the_first_half_of_the_budget(search, minutes, backbones):
    found = search(time_budget=minutes, fine_tune=False)
    variations = [f"{SIGLIP}, max pooling", f"{SIGLIP}, attention pooling"]
    assert found.labels == [*backbones, *variations]


def test_it_says_what_a_larger_budget_would_try(search, caplog):
    caplog.set_level("INFO", "nested_mil_tf")
    search(time_budget=3)
    left_out = "; ".join([SIGLIP, DINO_BASE, LARGER_DINO, RESNET, "fine-tuning"])
    assert f"A larger --time_budget would also try: {left_out}." in caplog.messages


def test_a_download_costs_no_step_of_this_target_or_the_next(search, machine):
    expected = search("quick line", time_budget=20).labels
    machine.download_seconds, machine.downloaded = 3600, []
    other = OtherWork()
    assert search("slow line", time_budget=20, other=other).labels == expected
    assert other.stopwatch.seconds < 20 * 60 < machine.now


@pytest.mark.parametrize(
    ("other", "variations"), [({}, 2), ({"repeats": 3}, 0), ({"later_targets": 2}, 0)]
)
def test_time_is_kept_for_folds_and_later_targets(search, other, variations):
    found = search(time_budget=15, candidate_seconds=30, other=OtherWork(**other))
    assert sum("pooling" in label for label in found.labels) == variations


@pytest.mark.parametrize(("repeats", "fine_tunes"), [(0, True), (5, False)])
def test_fine_tuning_must_have_time_for_every_fold_of_a_cross_validation(
    search, machine, repeats, fine_tunes
):
    machine.seconds_a_gigaflop = 0.001
    found = search(time_budget=5, other=OtherWork(repeats=repeats))
    assert any("fine-tuned" in label for label in found.labels) == fine_tunes


@pytest.mark.parametrize(("model", "fine_tunes"), [("nested", True), ("miml", False)])
def test_fine_tuning_needs_more_time_where_every_block_learns(search, machine, model, fine_tunes):
    machine.seconds_a_gigaflop = 0.03
    found = search(model=model, backbone="resnet18", image_size=224, epochs=10, time_budget=8)
    assert any("fine-tuned" in label for label in found.labels) == fine_tunes


def test_time_is_kept_for_the_records_and_the_evaluation(search, machine):
    assert search("alone", time_budget=11).labels[0] == SIGLIP
    found = search("evaluated", time_budget=11, other=OtherWork(evaluates=True))
    assert found.labels[0] == on_fewer(SIGLIP, 3)
    other = OtherWork()
    machine.now += 120
    assert search("after records", time_budget=11, other=other).labels[0] == on_fewer(SIGLIP, 3)


@pytest.mark.parametrize(("minutes", "in_float32"), [(1, False), (5, True)])
def test_the_evaluation_is_in_float32_if_there_is_time(search, machine, minutes, in_float32):
    flags = {"backbone": "resnet18", "image_size": 160, "precision": "bfloat16"}
    machine.seconds_a_gigaflop = 0.27
    found = search(time_budget=minutes, other=OtherWork(evaluates=True), **flags)
    assert evaluates_in_float32(found.path) == in_float32


@pytest.mark.parametrize(("candidate_seconds", "first_fold_only"), [(1, False), (600, True)])
def test_a_slow_head_is_judged_on_one_fold(search, candidate_seconds, first_fold_only):
    found = search(time_budget=10, epochs=5, candidate_seconds=candidate_seconds)
    assert found.first_fold_only == first_fold_only


def test_a_cap_on_the_serving_cost_leaves_out_dear_backbones(search, machine):
    machine.seconds_a_gigaflop = 0.003
    found = search(max_photo_ms=25, fine_tune=False)
    assert {one.config.label() for one in found.tried} == {DINO, RESNET}
    with pytest.raises(mil.InputError, match=r"--max_photo_ms=1 leaves no backbone"):
        search("refused", max_photo_ms=1)


@pytest.mark.parametrize(("lead", "winner"), [(1.5, on_fewer(DINO, 2)), (2.5, SIGLIP)])
def test_a_later_target_keeps_the_served_backbone_unless_another_wins_by_far(search, lead, winner):
    served = search("first", time_budget=1.2).best.config
    other = OtherWork(served=[served])
    found = search("second", scores={SIGLIP: lead}, other=other, time_budget=30)
    assert found.labels[:2] == [on_fewer(DINO, 2), SIGLIP]
    assert DINO not in found.labels
    assert found.best.label == winner


def test_a_plan_gives_the_same_steps_on_any_machine_and_times_nothing(search, machine, monkeypatch):
    first = search("first", time_budget=9)
    monkeypatch.delattr(Timings, "_measure")
    for machine.seconds_a_gigaflop in (1e-6, 1e3):
        assert search(str(machine.seconds_a_gigaflop), plan=first.path).labels == first.labels


def test_a_run_that_goes_on_keeps_its_decisions_and_the_time_that_it_spent(
    search, machine, monkeypatch
):
    expected = search("whole", time_budget=20).labels
    with monkeypatch.context() as patch:
        # It stops as the second backbone has been tried.
        patch.setattr(ScriptedSearch, "publish", lambda self, _: 1 / (len(self.tried) - 2))
        with pytest.raises(ZeroDivisionError):
            search("stopped", time_budget=20)
    # The first backbone's features are then in the cache.
    machine.now += 10_000
    attempt = ScriptedSearch.attempt

    def attempt_with_cache(self, label, config, **named):
        began = machine.now
        candidate = attempt(self, label, config, **named)
        if label == SIGLIP:
            machine.now = began
        return candidate

    monkeypatch.setattr(ScriptedSearch, "attempt", attempt_with_cache)
    assert search("stopped", time_budget=20).labels == expected


def test_a_label_names_only_the_variations_that_still_apply(search, tmp_path):
    changes = {"some": {"dropout": 0.35}, "longer": {"epochs": 2}, "much": {"dropout": 0.6}}
    steps = [Step("encoder", ""), *(Step("variation", *named) for named in changes.items())]
    write_plan(str(tmp_path / "given.json"), Plan(steps, minutes=10, folds=1))
    expected = [f"{RESNET}{end}" for end in ("", ", some", ", some, longer", ", longer, much")]
    scores = {label: 2 * position for position, label in enumerate(expected)}
    assert search(plan=str(tmp_path / "given.json"), scores=scores).labels == expected


def test_regions_keep_their_time_among_large_photos(search, four_photos, monkeypatch):
    records = Records(str(four_photos))
    records.entries[:] = [replace(entry, photo_side=512) for entry in records.entries]
    monkeypatch.setattr(f"{__name__}.Records", lambda _: records)
    # The regions take 264 s.
    found = search(time_budget=12)
    assert found.labels[:2] == [on_fewer(SIGLIP, 2), f"{RESNET}, regions at 512 px"]


def test_miml_tries_its_regions_in_the_methods_order(search):
    found = search(model="miml", time_budget=60, fine_tune=False)
    sizes = [(one.config.backbone, one.config.image_size) for one in found.tried[:4]]
    cheapest = [("resnet18", 384), ("resnet18", 384)]
    assert sizes == [*cheapest, ("siglip2_base", 224), ("dinov2_small", 336)]


@pytest.mark.parametrize(
    "given",
    [
        {"backbone": "resnet50"},
        {"image_size": 100},
        {"pooling": "max", "mirror": False, "fine_tune": False},
    ],
)
def test_no_step_changes_a_flag_that_was_given(search, given):
    found = search(time_budget=1000, **given)
    assert len(found.tried) > 1
    for config in (candidate.config for candidate in found.tried):
        assert {name: getattr(config, name) for name in given} == given
        assert "dinov2" not in config.backbone or config.image_size % 14 == 0


@pytest.mark.parametrize(
    "steps", [[], [{"kind": "encoder", "label": "", "changes": {"layer_pairs": 1}}]]
)
def test_a_plan_that_does_not_suit_the_model_is_refused(search, tmp_path, steps):
    path = tmp_path / "given.json"
    path.write_text(json.dumps({"format_version": 4, "steps": steps, "minutes": 1, "folds": 1}))
    with pytest.raises(mil.InputError, match=r"given\.json is not a plan for the nested model"):
        search(plan=str(path))


def test_noise_does_not_beat_the_incumbent_but_a_real_gain_does(four_photos):
    records = Records(str(four_photos))
    bags = records.labelled("train", "validation")
    random = np.random.default_rng(0)

    def candidate(signal):
        scores = signal * records.label_matrix(bags) + random.normal(size=(len(bags), 3))
        return Candidate("", OneLabel.of(records), records, OutOfFoldScores(bags, scores), [])

    assert np.mean([candidate(1).clearly_beats(candidate(1)) for _ in range(60)]) < 0.3
    assert np.mean([candidate(3).clearly_beats(candidate(1)) for _ in range(20)]) > 0.9


def labels_tried(run):
    rows = RunFolder(str(run)).targets[0].training()["leaderboard"]
    return {label for row in rows for label in row["candidate"].split(" + ")}


def test_train_trades_photos_for_time_and_its_plan_does_the_same_elsewhere(
    machine, four_photos, tmp_path, monkeypatch
):
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    attempt = Search.attempt

    def slow_attempt(self, *given, **named):
        machine.now += 60
        return attempt(self, *given, **named)

    monkeypatch.setattr(Search, "attempt", slow_attempt)
    # The cache counts the 12 different photos of the 16 px backbone, at 5 s each.
    machine.seconds_a_gigaflop = 5 / (0.7 * 16**2 / 224**2)
    mil.train(four_photos, tmp_path / "run", mil.TrainOptions(time_budget=0.8, **samples.FROZEN))
    assert labels_tried(tmp_path / "run") == {on_fewer("small_cnn at 16 px", 2)}
    machine.seconds_a_gigaflop = 1e-9
    mil.train(four_photos, tmp_path / "again", mil.TrainOptions(plan=str(tmp_path / "run")))
    assert RunFolder(str(tmp_path / "again")).model_id == RunFolder(str(tmp_path / "run")).model_id


@pytest.mark.slow
def test_there_is_a_model_early_and_a_stopped_run_ends_with_the_same_one(
    machine, vectors, tmp_path, monkeypatch, caplog
):
    caplog.set_level("INFO", "nested_mil_tf")
    steps = [Step("encoder", ""), Step("variation", "dropout", {"dropout": 0.5})]
    write_plan(str(tmp_path / "plan.json"), Plan(steps, minutes=100, folds=5))
    options = mil.TrainOptions(plan=str(tmp_path / "plan.json"), epochs=2)
    taken = interrupt_at(monkeypatch, set(), None)
    mil.train(vectors.records, tmp_path / "whole", options)
    assert "Leaderboard" in caplog.text
    trials = {path.name for path in (tmp_path / "whole" / "trials").iterdir()}
    assert {"1-fold1", "1-fold5", "2-fold1", "2-fold5", "refit1"} <= trials

    interrupt_at(monkeypatch, {2 * len(taken) // 3}, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mil.train(vectors.records, tmp_path / "broken", options)
    mil.predict(vectors.source, tmp_path / "early.csv", run=tmp_path / "broken")
    assert "this is an early model" in caplog.text
    assert {row["status"] for row in read_rows(tmp_path / "early.csv")} == {"ok"}
    # It is long past the deadline by the time the variation's turn comes again.
    monkeypatch.setattr(Search, "publish", lambda *_: setattr(machine, "now", 1e6))
    mil.train(vectors.records, tmp_path / "broken", options)
    np.testing.assert_array_equal(weights(tmp_path / "broken"), weights(tmp_path / "whole"))
    assert labels_tried(tmp_path / "broken") == labels_tried(tmp_path / "whole")


@pytest.mark.slow
def test_an_ensemble_of_pretrained_backbones_and_a_fine_tuned_one_exports(
    machine, nested, tmp_path, monkeypatch
):
    monkeypatch.setattr(Candidate, "clearly_beats", lambda self, other, **_: len(self.members) > 1)
    monkeypatch.setattr("nested_mil_tf.search.auto.best_of", lambda candidates: candidates[-1])
    resnet = {"backbone": "resnet18", "image_size": 32}
    steps = [
        Step("encoder", "", resnet),
        Step("spare_encoder", "", {"backbone": "dinov2_small", "image_size": 28}),
        Step("fine_tuning", "", resnet | {"fine_tune": True}),
    ]
    write_plan(str(tmp_path / "plan.json"), Plan(steps, minutes=100, folds=1))
    options = mil.TrainOptions(plan=str(tmp_path / "plan.json"), epochs=10)
    mil.train(nested.records, tmp_path / "run", options)
    (model,) = load_model(RunFolder(str(tmp_path / "run"))).targets
    assert [member.spec.config.fine_tune for member in model.members] == [False, False, True]
    assert mil.evaluate(tmp_path / "run")["accuracy"] > 0.9
    mil.export(tmp_path / "run", tmp_path / "export")
    mil.predict(nested.source, tmp_path / "run.csv", run=tmp_path / "run")
    exported = {"out": tmp_path / "export.csv", "saved_model": tmp_path / "export"}
    samples.finish(samples.start("predict", source=nested.source, **exported))
    np.testing.assert_allclose(
        samples.probabilities(tmp_path / "export.csv"),
        samples.probabilities(tmp_path / "run.csv"),
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("minutes", "words", "siglip_seconds", "expected"),
    [
        (15, 5, 1, SIGLIP_ENCODER),
        (15, 100, 1, SMALL_ENCODER),
        (15, 5, 900, SMALL_ENCODER),
        (3, 5, 1, SMALL_ENCODER),
    ],
)
def test_siglip_reads_short_texts_if_it_reads_the_photos_and_has_time(
    search, four_photos, tmp_path, monkeypatch, minutes, words, siglip_seconds, expected
):
    table = four_photos.with_name("four.csv")
    rows = [row | {"note": "dent " * words} for row in read_rows(table)]
    reading = mil.SourceOptions(input_columns=("note",), column_kinds=("note:text",))
    mil.records(samples.write_rows(table.with_name("notes.csv"), rows), tmp_path / "notes", reading)
    loaded = []
    seconds = {SIGLIP_ENCODER: siglip_seconds, SMALL_ENCODER: 1}
    monkeypatch.setattr(SentenceReading, "load", lambda _, source: loaded.append(source))
    monkeypatch.setattr(SentenceReading, "expected_gigaflops", lambda _, name, __: seconds[name])
    monkeypatch.setattr("nested_mil_tf.search.timings.Timings.texts", lambda _, work: work)
    search(records=tmp_path / "notes", time_budget=minutes)
    assert loaded == [expected]
