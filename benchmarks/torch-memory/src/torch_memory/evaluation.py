"""Trainer's evaluation with `compute_metrics`, which keeps every batch's logits."""

from __future__ import annotations

from typing import Any, Callable

import torch
from transformers import EvalPrediction, Trainer, TrainerCallback, TrainingArguments

from oomkit import trial
from oomkit.trial import Settings
from torch_memory.job import SHORT, Job, package, start


def gather(settings: Settings) -> None:
    evaluate(settings)


def accumulate(settings: Settings) -> None:
    evaluate(settings, eval_accumulation_steps=settings.accumulation_steps)


def reduce(settings: Settings) -> None:
    evaluate(settings, preprocess_logits_for_metrics=lambda logits, _: logits.argmax(-1))


def evaluate(
    settings: Settings,
    eval_accumulation_steps: int | None = None,
    preprocess_logits_for_metrics: Callable[[torch.Tensor, Any], torch.Tensor] | None = None,
) -> None:
    start(settings)
    package("accelerate")
    job = Job(settings, SHORT)
    texts = (job.text(number, settings.tokens[SHORT]) for number in range(settings.evaluated))
    trainer = Trainer(
        job.model(),
        TrainingArguments(
            str(settings.scratch),
            per_device_eval_batch_size=4,
            eval_accumulation_steps=eval_accumulation_steps,
            use_cpu=settings.device == "cpu",
            report_to="none",
            disable_tqdm=True,
        ),
        eval_dataset=[{name: ids[0].cpu() for name, ids in text.items()} for text in texts],
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=preprocess_logits_for_metrics,
        callbacks=[MarkSteps()],
    )
    trial.metric(accuracy_share=trainer.evaluate()["eval_accuracy"])


def accuracy(found: EvalPrediction) -> dict[str, float]:
    tokens = found.predictions.argmax(-1) if found.predictions.ndim == 3 else found.predictions
    return {"accuracy": float((tokens[:, :-1] == found.label_ids[:, 1:]).mean())}


class MarkSteps(TrainerCallback):
    def on_prediction_step(self, *_: object, **__: object) -> None:
        trial.step()
