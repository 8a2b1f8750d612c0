"""Each remedy, as the two loops that differ by it."""

from __future__ import annotations

from typing import NamedTuple

from torch_memory import combined, loops  # noqa: F401 (they fill LOOPS)
from torch_memory.job import IMAGES, Loop
from torch_memory.measure import LOOPS


class Remedy(NamedTuple):
    title: str
    loop: str
    against: str = "plain"


REMEDIES = (
    Remedy("mixed precision", "autocast"),
    Remedy("bf16 weights", "half"),
    Remedy("checkpointing", "checkpointing"),
    Remedy("chunked loss", "chunked-loss"),
    Remedy("LoRA", "lora"),
    Remedy("step in backward", "step-in-backward"),
    Remedy("Adam as a loop", "adam-loop"),
    Remedy("fused Adam", "adam-fused"),
    Remedy("8-bit Adam", "adam-8bit"),
    Remedy("Adafactor", "adafactor"),
    Remedy("fused attention (default)", "plain", against="eager-attention"),
    Remedy("set_to_none (default)", "plain", against="zeroed-gradients"),
    Remedy("best combination", "combined"),
    Remedy("best with equal gradients", "combined-exact"),
)


def loops_for(workload: str) -> dict[str, Loop]:
    """A classifier's logits are too few to cut into chunks."""
    return {n: loop for n, loop in LOOPS.items() if (n, workload) != ("chunked-loss", IMAGES)}
