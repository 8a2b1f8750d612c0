"""Does distillation win? Students over the grid, against twins, for several seeds."""

from __future__ import annotations

from typing import Any

import numpy as np

from oomkit import trial
from tf_distill_sweep.cohort import FROM_SCRATCH, Cohort, logits_of
from tf_distill_sweep.data import load_split
from tf_distill_sweep.models import STUDENTS, initial_weights, load_teacher
from tf_distill_sweep.point import arrays, configure, grid
from tf_distill_sweep.selection import choose_points

TWIN = -1  # its place in a cohort
FIXED_POINT = {"alpha": 0.1, "temperature": 10.0}  # that of Keras's distillation example


def experiment(settings: trial.Settings) -> None:
    if settings.seeds < 2:
        raise ValueError(f"seeds is {settings.seeds}. An interval takes 2 or more.")
    if not set(settings.sizes) <= set(STUDENTS):
        raise ValueError(f"The parameter `sizes` takes names from: {', '.join(STUDENTS)}.")
    configure(settings)
    data, points = arrays(settings), grid(settings)
    test = load_split(settings.prepared, "test", settings.test_images)
    teacher = load_teacher(settings.prepared)
    teacher_logits = logits_of(teacher, data.train.images)
    trial.metric(teacher_share=np.mean(logits_of(teacher, test.images).argmax(-1) == test.labels))
    trial.metric(trained_images=len(teacher_logits))

    first_seed = settings.seed * settings.seeds  # so that repeats share no seed
    # Largest first, or memory that grows with the students would look like a leak.
    for size in (size for size in reversed(STUDENTS) if size in settings.sizes):
        widths = STUDENTS[size]
        students = Cohort(initial_weights(widths, data.classes, 0), [*points, FROM_SCRATCH])
        curves = np.empty((settings.seeds, settings.epochs, len(points) + 1))
        tested = np.empty((settings.seeds, len(points) + 1))
        for seed in range(settings.seeds):
            students.restart(initial_weights(widths, data.classes, first_seed + seed))
            random = np.random.default_rng([first_seed + seed, 1])
            for epoch in range(settings.epochs):
                order = random.permutation(len(teacher_logits))
                students.train_epoch(data.train, teacher_logits, order, settings.batch_size)
                curves[seed, epoch] = students.accuracies(data.validation)
                trial.step()
            tested[seed] = students.accuracies(test)
        _report(size, points, curves, tested)


def _report(size: str, points: list[dict[str, Any]], curves: Any, tested: Any) -> None:
    """`curves`: validation accuracy by seed, epoch and student. `tested`: by seed and student."""
    for seed, chosen in enumerate(choose_points(curves[:, -1, :TWIN])):
        gains = tested[seed] - tested[seed, TWIN]
        for point, gain in zip(points, gains):
            trial.row("gains", size=size, seed=seed, **point, gain_share=gain)
        if FIXED_POINT in points:  # once for a seed, even where the grid repeats
            trial.row(f"{size}_fixed", seed=seed, gain_share=gains[points.index(FIXED_POINT)])
        trial.row(
            size,
            seed=seed,
            **points[chosen],
            distilled_share=tested[seed, chosen],
            scratch_share=tested[seed, TWIN],
            gain_share=gains[chosen],
        )
        for student, place in (("distilled", chosen), ("from scratch", TWIN)):
            for epoch, share in enumerate(curves[seed, :, place], 1):
                trial.row("curves", size=size, student=student, epoch=epoch, accuracy_share=share)
    trial.metric(**{f"{size}_scratch_share": tested[:, TWIN].mean()})
