"""What to do when memory runs out in a given phase."""

from oombench.failures.phases import Phase

BUILT_ON_TORCH = ("trainer", "lightning")

# Under None stands what holds in every framework.
_ADVICE: dict[str, dict[str | None, str]] = {
    Phase.LOADING: {
        None: "It ran out while making or loading the model's weights, which no smaller batch "
        "makes smaller. Keep one copy of them, in half precision or quantised, or spread them over "
        "more devices.",
        "torch": 'Give torch.load map_location="cpu" and mmap=True; give from_pretrained '
        'dtype="bfloat16" and device_map="auto".',
        "tensorflow": "Look for one huge layer, such as a Dense after a Flatten. Between models in "
        "a loop, call keras.backend.clear_session() and gc.collect().",
        "paddle": "paddle.load(path, return_numpy=True) keeps a checkpoint off the card.",
    },
    Phase.DATA_LOADING: {
        None: "It ran out while loading data. Read samples as they are needed instead of the "
        "whole set, keep the set off the card, and hold fewer batches ahead.",
        "torch": "Each loader worker holds prefetch_factor batches, and may copy the dataset: "
        "lower num_workers.",
        "tensorflow": "Feed arrays through a generator or from files, and shrink the buffers of "
        "shuffle, prefetch and cache.",
        "paddle": "Lower the DataLoader's num_workers and prefetch_factor.",
    },
    Phase.FORWARD: {
        None: "It ran out in the forward pass, whose activations are kept for the backward pass. "
        "Lower the batch size or cap the sample length, and accumulate gradients to keep the "
        "effective batch.",
        "torch": "torch.autocast and torch.utils.checkpoint keep less; if no backward pass "
        "follows, run it under torch.no_grad().",
        "trainer": "In TrainingArguments: per_device_train_batch_size, "
        "gradient_accumulation_steps, gradient_checkpointing=True and bf16=True.",
        "lightning": 'In the Trainer: accumulate_grad_batches and precision="bf16-mixed".',
        "tensorflow": "The mixed_float16 policy and tf.recompute_grad keep less.",
        "paddle": "paddle.amp.auto_cast and recompute keep less; if no backward pass follows, run "
        "it under paddle.no_grad().",
    },
    Phase.BACKWARD: {
        None: "It ran out in the backward pass, which adds gradients to the activations that the "
        "forward pass kept. Recompute activations (gradient checkpointing), or lower the batch "
        "size and accumulate. If one short sample fails too, train fewer weights or shard them.",
        "torch": "See torch.utils.checkpoint, and drop retain_graph=True unless you need it.",
        "trainer": "In TrainingArguments: gradient_checkpointing=True, "
        "per_device_train_batch_size and gradient_accumulation_steps.",
        "lightning": "See torch.utils.checkpoint, and the Trainer's accumulate_grad_batches.",
        "tensorflow": "See tf.recompute_grad, and drop a GradientTape's persistent=True unless you "
        "need it.",
        "paddle": "See paddle.distributed.fleet.utils.recompute.",
    },
    Phase.OPTIMIZER: {
        None: "It ran out in the optimiser, whose first step makes its state: Adam keeps two more "
        "values for each weight, however small the batch. Use an optimiser with less state (8-bit "
        "Adam, Adafactor, SGD), train fewer weights (LoRA), or shard or offload the state.",
        "torch": "foreach=False or fused=True also saves a temporary copy of the weights; FSDP and "
        "ZeroRedundancyOptimizer shard.",
        "trainer": 'In TrainingArguments: optim="adamw_bnb_8bit" or "adafactor", or fsdp or '
        "deepspeed.",
        "lightning": 'The Trainer shards with strategy="fsdp" or "deepspeed_stage_2".',
        "paddle": "paddle.distributed.sharding.group_sharded_parallel shards it.",
    },
    Phase.EVALUATION: {
        None: "It ran out in evaluation or prediction, which a smaller training batch won't help. "
        "Evaluate without gradients and in smaller pieces, and keep of each output only what the "
        "metric needs.",
        "torch": "Run it under torch.no_grad(): model.eval() alone still keeps the graph.",
        "trainer": "See per_device_eval_batch_size, eval_accumulation_steps and "
        "preprocess_logits_for_metrics.",
        "lightning": "Clear the lists that validation_step fills at the end of each epoch, and "
        "give predict return_predictions=False.",
        "tensorflow": "model.predict keeps every output: call it on parts of the data. fit takes "
        "validation_batch_size.",
        "paddle": "Run it under paddle.no_grad(): model.eval() alone still keeps the graph.",
    },
    Phase.SAVING: {
        None: "It ran out while saving, which copies or gathers the weights, however small the "
        "batch. Save in shards, or the weights without the optimiser's state.",
        "torch": "With FSDP, save a sharded state dict, or gather it with offload_to_cpu and "
        "rank0_only.",
    },
}


def phase_advice(phase: str, framework: str | None = None) -> str | None:
    """None for a name that is no `Phase`, such as one that a job marked itself.

    `framework` is torch, tensorflow, paddle, trainer (Transformers') or lightning.
    """
    if (advice := _ADVICE.get(phase)) is None:
        return None
    if framework in BUILT_ON_TORCH and framework not in advice:
        framework = "torch"
    return f"{advice[None]} {advice.get(framework, '') if framework else ''}".rstrip()
