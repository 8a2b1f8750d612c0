"""Bringing oomkit's sampler and its peers to the start of a race: each tuned, then audited."""

from __future__ import annotations

import gc
import time
from dataclasses import dataclass
from typing import Sequence

import torch

from oomkit import trial
from oomkit.sizes import format_size
from oomkit.trial import Settings
from torch_oom_batching import corpus, rules
from torch_oom_batching.peers import PEERS, Tuned
from torch_oom_batching.referee import Audit, Referee

OURS = "oomkit"
FILLED = "oomkit, fill=True"  # no peer: it shows what choosing batches for speed gains


@dataclass(frozen=True)
class Entry:
    tuned: Tuned
    tuning_s: float
    tuning_steps: int
    audit: Audit


@dataclass(frozen=True)
class Field:
    """One data set's contestants."""

    data: str
    referee: Referee
    held_out: list[corpus.Pair]
    entries: dict[str, Entry]

    @property
    def safe_plans(self) -> dict[str, rules.Batches]:
        return {
            who: entry.tuned.plan for who, entry in self.entries.items() if not entry.audit.ooms
        }


def fields(settings: Settings, device: torch.device, own: Sequence[str] = (OURS,)) -> list[Field]:
    if not set(settings.peers) <= set(PEERS):
        raise ValueError(f"The parameter `peers` takes names from: {'; '.join(PEERS)}.")
    gc.freeze()  # accelerate and Lightning collect garbage at each try: spare them the imports
    found = []
    for name in corpus.names(settings, settings.sets):
        pairs = rules.shuffled(corpus.load(settings, name), 0)
        if len(pairs) < 10:
            raise trial.Skipped(f"a contest needs 10 pairs or more, and {name} has {len(pairs)}")
        count = min(settings.held_out, len(pairs) // 10)
        budget = settings.long_budget if name == corpus.LONG else settings.budget
        referee = Referee(settings, device, pairs[count:], budget)
        with trial.phase("tuning"):
            found.append(Field(name, referee, pairs[:count], _enter_all(referee, own)))
    return found


def _enter_all(referee: Referee, own: Sequence[str]) -> dict[str, Entry]:
    def ours(who: str) -> Tuned:
        sampler = referee.make_sampler(fill=True if who == FILLED else None)
        return Tuned(format_size(referee.budget), list(sampler))

    entries: dict[str, Entry] = {}
    for who in [*own, *(referee.settings.peers or PEERS)]:
        referee.steps = 0
        started = time.perf_counter()
        tuned = ours(who) if who in own else PEERS[who](referee)
        seconds, steps = time.perf_counter() - started, referee.steps
        if who == OURS:
            referee.time_steps(tuned.plan)
        audit = next((e.audit for e in entries.values() if e.tuned.plan == tuned.plan), None)
        audit = audit or referee.audit(tuned.plan, referee.settings.audited_batches)
        # A setting on the very edge can fit once and not twice. That must not cost a peer the race.
        while audit.ooms and tuned.smaller:
            tuned = tuned.smaller()
            audit = referee.audit(tuned.plan, referee.settings.audited_batches)
        entries[who] = Entry(tuned, seconds, steps, audit)
    return entries
