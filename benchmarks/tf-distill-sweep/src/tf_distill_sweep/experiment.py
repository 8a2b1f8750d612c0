"""Does distillation win? One size and one seed a trial: distilled students against their twins."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from oomkit import trial
from tf_distill_sweep.cohort import FROM_SCRATCH, Cohort, logits_of
from tf_distill_sweep.data import Data, load_split, load_teacher_logits
from tf_distill_sweep.models import STUDENTS, initial_weights, load_teacher
from tf_distill_sweep.point import arrays, checked, configure

# The places in a cohort of the twin, and of the student that `tested` names first.
TWIN, DISTILLED = 0, 1
# Lower seeds were seen before each design was fixed.
FIRST_SEED, FIRST_RETEST_SEED = 1000, 2000


def experiment(settings: trial.Settings) -> None:
    data, seed = _start(settings), FIRST_SEED + settings.seed
    is_mapped = settings.seed % settings.map_every == 0
    pairs = [*settings.tested.values(), *(settings.mapped if is_mapped else [])]
    distilled = [{"alpha": alpha, "temperature": heat} for alpha, heat in pairs]
    points = checked(
        [FROM_SCRATCH, *(p for n, p in enumerate(distilled) if p not in distilled[:n])]
    )

    students = _cohort(settings, data, [seed] * len(points), points)
    for epoch in _training(settings, data, students, seed):
        shares = students.accuracies(data.validation)
        for kind, place in (("distilled", DISTILLED), ("from scratch", TWIN)):
            trial.row("curves", kind=kind, epoch=epoch, accuracy_share=shares[place])

    shares = _test(settings, students)
    trial.metric(scratch_share=shares[TWIN])
    for table, point in zip(settings.tested, distilled):
        trial.row(table, **point, gain_share=shares[points.index(point)] - shares[TWIN])
    if is_mapped:
        for point, share in zip(points, shares):
            trial.row("map", **point, accuracy_share=share, gain_share=share - shares[TWIN])


def retest(settings: trial.Settings) -> None:
    """Several pairs of twins at one point. They share their batches, so their mean counts once."""
    data, seed, count = _start(settings), FIRST_RETEST_SEED + settings.seed, settings.twin_pairs
    alpha, temperature = settings.tested["fixed"]
    point = {"alpha": alpha, "temperature": temperature}
    points = checked([*[FROM_SCRATCH] * count, *[point] * count])
    students = _cohort(settings, data, [seed * count + pair for pair in range(count)] * 2, points)
    for _ in _training(settings, data, students, seed):
        pass

    twins, distilled = np.split(_test(settings, students), 2)
    trial.metric(scratch_share=twins.mean())
    for twin, share in zip(twins, distilled):
        trial.row("pairs", scratch_share=twin, gain_share=share - twin)
    trial.row("fixed", **point, gain_share=np.mean(distilled - twins))


def _start(settings: trial.Settings) -> Data:
    if settings.student not in STUDENTS:
        raise ValueError(f"The parameter `student` takes one of: {', '.join(STUDENTS)}.")
    configure(settings)
    return arrays(settings)


def _cohort(
    settings: trial.Settings, data: Data, seeds: list[int], points: Sequence[Mapping[str, float]]
) -> Cohort:
    starts = [initial_weights(STUDENTS[settings.student], data.classes, seed) for seed in seeds]
    steps = settings.epochs * math.ceil(len(data.train.labels) / settings.batch_size)
    return Cohort(starts, points, decay_steps=steps)


def _training(settings: trial.Settings, data: Data, students: Cohort, seed: int) -> Iterator[int]:
    """Yields the number of each epoch as it ends."""
    teacher_logits = load_teacher_logits(settings.prepared)[: len(data.train.labels)]
    random = np.random.default_rng([seed, 1])
    for epoch in range(1, settings.epochs + 1):
        order = random.permutation(len(teacher_logits))
        students.train_epoch(data.train, teacher_logits, order, settings.batch_size)
        yield epoch
        trial.step()


def _test(settings: trial.Settings, students: Cohort) -> Any:
    """The students' accuracies. The teacher's is reported."""
    test = load_split(settings.prepared, "test", settings.test_images)
    guesses = logits_of(load_teacher(settings.prepared), test.images).argmax(-1)
    trial.metric(teacher_share=np.mean(guesses == test.labels))
    return students.accuracies(test)
