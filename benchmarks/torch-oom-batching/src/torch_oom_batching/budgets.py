"""oomkit's sampler at several budgets, and on many samples."""

from __future__ import annotations

import time
from dataclasses import asdict
from itertools import product

import numpy as np

from oomkit import trial
from oomkit.batching import BudgetBatchSampler
from oomkit.trial import Settings
from torch_oom_batching import corpus
from torch_oom_batching.cap import budget_as_metered
from torch_oom_batching.referee import Referee
from torch_oom_batching.training import start


def grid(settings: Settings) -> None:
    cells = list(product(settings.dropouts, settings.budgets))
    _audit(settings, cells, settings.audited_batches)


def whole_epoch(settings: Settings) -> None:
    _audit(settings, [(settings.dropout, settings.budget)], batches=0)


def _audit(settings: Settings, cells: list[tuple[float, str]], batches: int) -> None:
    """Run so many batches of an epoch, or with 0 all, at each dropout and budget."""
    device = start(settings)
    audits = []
    for name in corpus.names(settings):
        pairs = corpus.load(settings, name)
        for dropout, budget in cells:
            referee = Referee(settings, device, pairs, budget, dropout=dropout)
            sampler = referee.make_sampler()
            sampler.set_epoch(1)  # The probes saw only the first epoch's batches.
            audits.append(referee.audit(list(sampler), batches))
            trial.row(
                "grid",
                data=name,
                dropout=dropout,
                budget_bytes=referee.budget,
                probes=len(sampler.probes),
                batches=len(sampler),
                **asdict(audits[-1]),
            )
    trial.metric(
        ooms=sum(audit.ooms for audit in audits),
        epochs_not_exact=sum(not audit.each_sample_once for audit in audits),
        least_budget_share=min(audit.budget_share or 0 for audit in audits),
        most_padding_share=max(audit.padding_share for audit in audits),
    )


def planning(settings: Settings) -> None:
    """Plan data sets that are drawn, with repeats, from the heavy-tailed pairs."""
    referee = Referee(
        settings, start(settings), corpus.load(settings, corpus.DOCSTRINGS), settings.budget
    )
    rng = np.random.default_rng(settings.seed)
    real = np.array(referee.lengths)
    drawn = rng.integers(len(real), size=settings.planned_samples)
    started = time.process_time()
    with trial.phase("setup"):  # probes, plan and the check of its worst batches
        sampler = BudgetBatchSampler(
            real[drawn],
            budget_as_metered(settings.budget, referee.model, referee.optimizer),
            step=lambda batch: referee.step(drawn[batch]),
            model=referee.model,
            optimizer=referee.optimizer,
        )
    trial.metric(setup_cpu_s=time.process_time() - started)
    seconds = []
    for count in (settings.planned_samples, 10 * settings.planned_samples):
        lengths = real.T.take(rng.integers(len(real), size=count), axis=1)
        started = time.process_time()
        plan = sampler.planner.plan(lengths, np.arange(count), rng)
        seconds.append(time.process_time() - started)
        trial.row("planning", samples=count, batches=len(plan), plan_cpu_s=seconds[-1])
    trial.metric(tenfold_slowdown=seconds[1] / seconds[0])
