"""The advice that the published results give for a job's pattern of growth."""

import json
from collections.abc import Sequence

from oombench import paths
from oombench.formats.judgement import Judgement
from oombench.formats.record import Record
from oomkit.sizes import MIB

_MOST_REMEDIES = 3
_SHELL_BYTES = 2 * MIB
_ENVIRONMENTS = {"tensorflow": "tf", "torch": "torch", "paddle": "paddle"}  # how their names start


def remedies(patterns: Sequence[str], frameworks: Sequence[str] | None = None) -> list[str]:
    """The advice of the published claims that held for these patterns, the closest first.

    With `frameworks`, only of those that held on one of them.
    """
    starts = ("",) if frameworks is None else tuple(_ENVIRONMENTS.get(f, f) for f in frameworks)
    claims = [claim for claim in published_claims() if claim.environment.startswith(starts)]
    held: dict[tuple[str, str], list[Judgement]] = {}
    for claim in claims:
        if claim.verdict == "holds" and claim.advice and _fit(claim, patterns):
            held.setdefault((claim.benchmark, claim.id), []).append(claim)
    # Among equal fits, every benchmark gets a turn before any gets a second.
    turns = {key: [k for k in held if k[0] == key[0]].index(key) for key in held}
    ranked = sorted(held, key=lambda key: (-_fit(held[key][0], patterns), turns[key]))
    return [
        f"{held[key][0].advice} ({key[0]}: {key[1]} held on "
        f"{', '.join(dict.fromkeys(claim.environment for claim in held[key]))})"
        for key in ranked[:_MOST_REMEDIES]
    ]


def tested_by(claim_id: str) -> str:
    """A pointer to the benchmark that decided this claim, to follow a sentence; or nothing."""
    decided = (
        c for c in published_claims() if c.id == claim_id and c.verdict in ("holds", "fails")
    )
    return next((f" (benchmarks/{c.benchmark} measures it: {c.id})" for c in decided), "")


def published_claims() -> list[Judgement]:
    try:
        return [Judgement(**row) for row in json.loads(paths.published_claims().read_bytes())]
    except (OSError, ValueError):
        return []


def patterns_of(record: Record) -> list[str]:
    """Under a launcher or a shell script, the child that grows may be the trainer itself."""
    if leaking := [rank for rank in record.ranks if rank.leak]:
        return leaking[0].growth.patterns
    patterns = record.growth.patterns
    is_shell = any(p.is_main and p.peak_bytes < _SHELL_BYTES for p in record.processes)
    return [*patterns, "main-process"] if is_shell and "worker" in patterns else patterns


def _fit(claim: Judgement, patterns: Sequence[str]) -> int:
    """A companion or a spike says more than the process does, and `steps` alone says nothing."""
    shared = set(claim.patterns) & set(patterns)
    if claim.patterns == ["steps"]:
        return len(shared)
    return sum(1 if name in ("main-process", "worker") else 2 for name in shared - {"steps"})
