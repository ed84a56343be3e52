"""The ordered list of steps that `auto` may take for one target, which a run keeps as plan.json.

An encoder step tries one backbone, at one size, on whole photos or on regions. Like any step, it
holds only changes to a config, and no `Encoder`. `start` is the config that they apply to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.encoders.quantised import float32_config
from nested_mil_tf.methods import method_named
from nested_mil_tf.methods.base import LearningProblem, Settings
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.search.deadline import Deadline, OtherWork
from nested_mil_tf.search.timings import Timings, backbone_pass, gigaflops_a_photo
from nested_mil_tf.storage import FORMAT_VERSION
from nested_mil_tf.storage.migrations.plans import current_plan
from nested_mil_tf.trials.privileged import first_config, slack_lambdas
from nested_mil_tf.trials.search import evidence_folds
from tf_records import storage
from tf_records.errors import InputError
from tf_records.records import Records

_DEFAULT_MINUTES = 15.0
# With so many validation cases, candidates are compared on those alone, and not on folds.
_VALIDATION_BAGS_TO_COMPARE_ON = 200
# The first backbone may take this share of the time left. The rest is for heads and columns.
_SHARE_FOR_THE_BACKBONE = 0.75
# However late it is, a weaker backbone or fewer photos are not worth a saving smaller than this.
_NEGLIGIBLE_SECONDS = 10
_LEAST_PHOTOS_A_CASE = 2

StepKind = Literal[
    "encoder",  # Fit a head on a backbone's features, of whole photos or of regions.
    "all_folds",  # Judge the candidates on every fold, and not on the first alone.
    "siglip_sentences",  # Read the columns of text with SigLIP 2's tower for texts too.
    "sentences",  # Or else with a small sentence encoder.
    "greedy_trees",  # Try LightGBM on the columns.
    "spare_encoder",  # Another backbone or size, tried only with time to spare.
    "variation",  # Change one setting of the best candidate.
    "slack",  # Learn from privileged data through the slack stream, at one lambda.
    "fine_tuning",  # Train the backbone too.
    "evidence_folds",  # After a search on the validation split, score the winner out of fold.
    "float32_evaluation",  # Score the test cases in float32, and not in training's precision.
]


@dataclass
class Step:
    """One thing that `auto` does if there is time for it."""

    kind: StepKind
    label: str
    """Its name in messages."""
    changes: Settings = field(default_factory=dict)
    """The settings in which its config differs from the one that it starts from."""
    has_time: bool | None = None
    """None until it is decided. A decision stands, so that a run that goes on, the folds of a
    cross-validation and a run with --plan all take the same steps, whatever their clock says."""

    def applied_to(self, config: ModelConfig) -> ModelConfig:
        return replace(config, **self.changes)


@dataclass
class Plan:
    """The content of plan.json."""

    steps: list[Step]
    minutes: float
    """The budget of the whole command."""
    folds: int
    """How many folds candidates are compared on. 1 stands for the validation split."""
    evidence_folds: int = 1
    """How many folds the step "evidence_folds" scores the winner on."""
    refit: bool = True
    """Whether the chosen candidate is trained again, with its held-out cases too."""
    most_gigaflops: float | None = None
    """What --max_photo_ms allows all of the model's backbones together for one photo."""
    seconds_spent: float = 0.0
    """How much of the budget was spent at the latest decision."""
    candidate_seconds: float = 0.0
    """How long the slowest candidate has taken, not counting its features."""

    def steps_of(self, *kinds: StepKind) -> list[Step]:
        return [step for step in self.steps if step.kind in kinds]

    def takes(self, kind: StepKind) -> bool:
        """Whether a step of this kind has been given time."""
        return any(step.has_time for step in self.steps_of(kind))

    @property
    def first_encoder(self) -> Step:
        """Returns the step that gives the first model. It is taken however late it is."""
        return next(step for step in self.steps_of("encoder") if step.has_time is not False)


def new_plan(
    problem: LearningProblem,
    asked: ModelConfig,
    options: TrainOptions,
    timings: Timings,
    other: OtherWork,
) -> Plan:
    """Returns the steps for a target, of which only the choice of the first encoder is decided.

    `asked` is the config that the flags and the defaults give. No step changes a given flag.
    """
    records = problem.records
    start = first_config(asked, options)
    deadline = Deadline(options.time_budget or _DEFAULT_MINUTES, other.stopwatch)
    offered = _offered_encoder_steps(problem, start)
    most_gigaflops = None
    if options.max_photo_ms is not None:
        configs = [step.applied_to(start) for step in offered]
        most_gigaflops = _gigaflops_within(options.max_photo_ms, configs, timings)

    def is_servable(step: Step) -> bool:
        return most_gigaflops is None or gigaflops_a_photo(step.applied_to(start)) <= most_gigaflops

    offered = list(filter(is_servable, offered))
    shared = _shared_encoder_steps(offered, start, other.served)
    steps = [
        *_ordered_encoder_steps(offered, shared, start, records, timings, deadline),
        Step("all_folds", "folds"),
        Step("siglip_sentences", "SigLIP 2 for the text"),
        Step("sentences", "a sentence encoder for the text"),
        Step("greedy_trees", "LightGBM for the columns"),
        *_variations(problem, start),
    ]
    for value in slack_lambdas(asked, options):
        steps.append(Step("slack", f"the slack loss at {value:g}", {"slack_lambda": value}))
    fine_tuning = Step("fine_tuning", "fine-tuning", {"fine_tune": True})
    if _may_fine_tune(problem, start) and is_servable(fine_tuning) and not shared:
        steps.append(fine_tuning)
    steps.append(Step("evidence_folds", "folds for the promise"))
    steps.append(Step("float32_evaluation", "evaluating in float32"))

    leading = (shared or offered)[0].applied_to(start)
    folds = evidence_folds(records, replace(leading, fine_tune=False))
    is_validation_enough = len(records.labelled("validation")) >= _VALIDATION_BAGS_TO_COMPARE_ON
    plan = Plan(
        steps,
        deadline.minutes,
        folds=1 if is_validation_enough else folds,
        evidence_folds=folds,
        refit=not start.fine_tune,
        most_gigaflops=most_gigaflops,
    )
    plan.first_encoder.has_time = True
    return plan


def read_plan(path: str, start: ModelConfig) -> Plan:
    """Returns the plan at `path`, and refuses one whose steps can't be taken from `start`."""
    stored = storage.read_json(path)
    try:
        stored = current_plan(stored, path, lambda changes: replace(start, **changes).label())
        storage.check_format_version(path, stored["format_version"], FORMAT_VERSION)
        plan = storage.from_json(stored, Plan, path)
        for step in plan.steps:
            # It raises for a setting that this method's config does not have.
            step.applied_to(start)
    except (AttributeError, LookupError, TypeError) as error:
        raise _not_a_plan(path, start, str(error)) from error
    if all(step.has_time is False for step in plan.steps_of("encoder")):
        raise _not_a_plan(path, start, "it has no encoder to try")
    return plan


def write_plan(path: str, plan: Plan) -> None:
    storage.write_json(path, {"format_version": FORMAT_VERSION, **storage.to_json(plan)})


def evaluates_in_float32(path: str) -> bool:
    """Whether the plan at `path`, if there is one, left time to evaluate in float32."""
    if not storage.exists(path):
        return True
    # Converting an old plan needs a function that labels its steps. No label is read here, so `str`
    # will do.
    plan = storage.from_json(current_plan(storage.read_json(path), path, str), Plan, path)
    return all(step.has_time is not False for step in plan.steps_of("float32_evaluation"))


def _not_a_plan(path: str, start: ModelConfig, reason: str) -> InputError:
    """Returns the error for a file that `auto` can't follow."""
    return InputError(
        f"{path} is not a plan for the {start.method} model ({reason}). Give the plan.json of a "
        "run like this one."
    )


def _encoder_step(start: ModelConfig, changes: Settings) -> Step:
    return Step("encoder", replace(start, **changes).label(), changes)


def _offered_encoder_steps(problem: LearningProblem, start: ModelConfig) -> list[Step]:
    """Returns a step for each backbone, size and choice of regions that the method suggests.

    They are in the method's order. That usually begins with the cheapest, but regions come first if
    there are boxes, and a backbone that knows text if the classes are described. With vectors or
    fine-tuning there is no choice, and the one step changes nothing.
    """
    if start.backbone is None or start.fine_tune:
        return [_encoder_step(start, {})]
    suggested = method_named(start.method).encoder_changes_to_try(problem, start)
    return [_encoder_step(start, changes) for changes in suggested]


def _gigaflops_within(milliseconds: float, configs: list[ModelConfig], timings: Timings) -> float:
    """Returns how many gigaflops a served backbone does in so many milliseconds on this machine.

    It times the lightest of the configs, and raises if even that one takes longer for a photo.
    """
    lightest = float32_config(min(configs, key=gigaflops_a_photo))
    timings.time(lightest)
    least_milliseconds = 1000 * timings.a_photo(lightest)
    if least_milliseconds > milliseconds:
        raise InputError(
            f"--max_photo_ms={milliseconds:g} leaves no backbone: the quickest takes about "
            f"{least_milliseconds:.1f} ms a photo here. Raise it, or lower --image_size."
        )
    return gigaflops_a_photo(lightest) * milliseconds / least_milliseconds


def _shared_encoder_steps(
    offered: list[Step], start: ModelConfig, served: Sequence[ModelConfig]
) -> list[Step]:
    """Returns the offered steps whose backbone pass an earlier target's model already runs.

    Each gets that model's limit on a view's photos, so that all its features exist already. A step
    without changes stands for a config that is not to be varied, and is left out.
    """
    photos_seen = {backbone_pass(config): config.photos_a_view for config in served}
    shared = []
    for step in offered:
        photos_a_view = photos_seen.get(backbone_pass(step.applied_to(start)))
        if photos_a_view is not None and step.changes:
            shared.append(_encoder_step(start, step.changes | {"photos_a_view": photos_a_view}))
    return shared


def _ordered_encoder_steps(
    offered: list[Step],
    shared: list[Step],
    start: ModelConfig,
    records: Records,
    timings: Timings,
    deadline: Deadline,
) -> list[Step]:
    """Returns the steps that try encoders: the one to start with, regions, and spare backbones.

    The search starts with the `shared` encoders, or else with regions if the method puts those
    first (for boxes, and for MIML), or else with the strongest backbone that fits.
    """
    shared_passes = {backbone_pass(step.applied_to(start)) for step in shared}
    others = [s for s in offered if backbone_pass(s.applied_to(start)) not in shared_passes]
    regions = [step for step in others if step.applied_to(start).sees_regions]
    whole_photos = [step for step in others if step not in regions]
    whole_photos.sort(key=lambda step: -_strength(step.applied_to(start)))

    if shared or offered[0] in regions:
        leading = [*shared, *regions]
        weaker = whole_photos
    elif start.backbone is None or start.fine_tune:
        leading = whole_photos
        weaker = []
    else:
        # The first backbone offered, usually the cheapest, is timed. The others are estimated from
        # it, until one looks like the choice.
        timings.time(offered[0].applied_to(start))
        choice = _strongest_that_fits(whole_photos, regions, start, records, timings, deadline)
        # Stronger choices stay in the plan as steps without time, so that the log can name them.
        # That includes the chosen backbone on all photos, if it is to run on fewer.
        too_slow = [replace(step, has_time=False) for step in whole_photos[: choice.rank]]
        if choice.step.label != whole_photos[choice.rank].label:
            too_slow.append(replace(whole_photos[choice.rank], has_time=False))
        leading = [*too_slow, choice.step, *regions]
        weaker = whole_photos[choice.rank + 1 :]
    return [*leading, *(replace(step, kind="spare_encoder") for step in weaker)]


def _strength(config: ModelConfig) -> int:
    return spec_for(config.backbone).strength if config.backbone else 0


class _Choice(NamedTuple):
    """One way to start: a backbone, on all photos or on some of each view's."""

    rank: int
    """The backbone's position among them all, the strongest first."""
    step: Step


def _strongest_that_fits(
    backbones: list[Step],
    regions: list[Step],
    start: ModelConfig,
    records: Records,
    timings: Timings,
    deadline: Deadline,
) -> _Choice:
    """Returns the first of the `backbones` that there is time for, or else the quickest choice.

    A stronger backbone on two photos of a case tends to beat a weaker one on all of them, so each
    is offered with fewer and fewer photos before the next. A choice that rests on another
    backbone's timing is timed itself, and then the choice is made again.
    """
    choices = []
    for rank, step in enumerate(backbones):
        choices.append(_Choice(rank, step))
        for cap in _photo_caps(records):
            thinned = _encoder_step(start, step.changes | {"photos_a_view": cap})
            choices.append(_Choice(rank, thinned))

    def seconds_for(choice: _Choice) -> float:
        config = choice.step.applied_to(start)
        return timings.features(config) + timings.rescoring(config) + timings.evaluation(config)

    while True:
        allowed = _SHARE_FOR_THE_BACKBONE * timings.broadcast_from_chief(
            deadline.seconds_left - timings.checks()
        )
        # Regions are offered for large photos, which were stored to show small marks. So time is
        # set aside for them, if they fit at all.
        region_seconds = timings.features(regions[0].applied_to(start)) if regions else 0
        if region_seconds < allowed:
            allowed -= region_seconds
        quickest = min(map(seconds_for, choices))
        allowed = max(allowed, quickest + _NEGLIGIBLE_SECONDS)
        chosen = next(choice for choice in choices if seconds_for(choice) <= allowed)
        if timings.is_timed(chosen.step.applied_to(start)):
            return chosen
        timings.time(chosen.step.applied_to(start))


def _photo_caps(records: Records) -> list[int]:
    """Returns limits on the photos of each view, from the highest to the lowest.

    They are three quarters, a half and a quarter of a well-filled view (the 90th percentile), and
    the lowest limit that leaves a typical case two photos. For single views of 12 photos, they are
    9, 6, 3 and 2.
    """
    counts = records.counts
    well_filled = int(np.percentile(counts[counts > 0], 90))
    views_a_case = (counts > 0).sum(axis=1).mean()
    lowest = 1 if views_a_case >= _LEAST_PHOTOS_A_CASE else _LEAST_PHOTOS_A_CASE
    caps = {max(well_filled * quarters // 4, lowest) for quarters in (3, 2, 1, 0)}
    return sorted((cap for cap in caps if cap < well_filled), reverse=True)


def _variations(problem: LearningProblem, start: ModelConfig) -> list[Step]:
    """Returns a step for each of the method's variations that is worth trying.

    It must suit the data, change the config, and leave alone every flag that the user gave.
    """
    steps = []
    for variation in method_named(start.method).variations(problem, start):
        step = Step("variation", variation.label, variation.changes)
        changes_a_flag = any(name in problem.given for name in step.changes)
        if variation.suits and not changes_a_flag and step.applied_to(start) != start:
            steps.append(step)
    return steps


def _may_fine_tune(problem: LearningProblem, start: ModelConfig) -> bool:
    """Whether `auto` may try fine-tuning.

    The backbone must be pretrained and frozen, the user must not have set --fine_tune either way,
    and the photos must not be cut into squares.
    """
    if "fine_tune" in problem.given or start.fine_tune or start.square_side:
        return False
    return start.backbone is not None and spec_for(start.backbone).pretrained
