"""Students of one size, trained side by side in one graph that is traced once.

They share their batches and nothing else. The summed loss gives each its own gradient, and Adam
works element by element, so each ends as it would have alone.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorflow import keras

from tf_distill_sweep.data import Split
from tf_distill_sweep.distiller import distillation_loss
from tf_distill_sweep.models import IMAGE_SIZE, LEARNING_RATE, decaying_rate

FROM_SCRATCH = {"alpha": 1.0, "temperature": 1.0}  # all weight on the labels
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7  # Keras's defaults for Adam
INFERENCE_BATCH = 128
CONVOLUTION_WEIGHTS = 6  # three kernels and their biases come first
# The second pooling drops the only outputs that see the last two rows and columns.
USED_PIXELS = 30


class Cohort:
    """A student for each of `points`, each from its own weights in `starts`.

    With `decay_steps`, the learning rate falls to 0 along a cosine over so many steps.
    """

    def __init__(
        self,
        starts: Sequence[Sequence[Any]],
        points: Sequence[Mapping[str, float]],
        decay_steps: int = 0,
    ) -> None:
        self._count = len(points)
        self._schedule = decaying_rate(decay_steps) if decay_steps else lambda _: LEARNING_RATE
        self._alpha, self._temperature = (
            tf.constant([[[point[name]]] for point in points], tf.float32)
            for name in ("alpha", "temperature")
        )
        self._weights = [tf.Variable(array) for array in _side_by_side(starts)]
        self._means = [tf.Variable(tf.zeros_like(weight)) for weight in self._weights]
        self._squares = [tf.Variable(tf.zeros_like(weight)) for weight in self._weights]
        self._steps = tf.Variable(0.0)
        self._convolve = _convolve if groups_work() else _convolve_each

        images = tf.TensorSpec([None, IMAGE_SIZE, IMAGE_SIZE, 3])
        classes = len(starts[0][-1])
        batch = [images, tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, classes])]
        self._predict = tf.function(self._logits, [images], autograph=False)
        self._train = tf.function(self._step, batch, autograph=False)

    def train_epoch(self, train: Split, teacher_logits: Any, order: Any, batch_size: int) -> None:
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            self._train(train.images[batch], train.labels[batch], teacher_logits[batch])

    def accuracies(self, split: Split) -> Any:
        guesses = [np.argmax(self._predict(images), -1) for images in _chunks(split.images)]
        return np.mean(np.concatenate(guesses, axis=1) == split.labels, axis=1)

    def weights_of(self, student: int) -> list[Any]:
        """In the form that `models.network` takes."""
        arrays = [weight.numpy() for weight in self._weights]
        return [
            *(np.split(array, self._count, -1)[student] for array in arrays[:CONVOLUTION_WEIGHTS]),
            *(array[student] for array in arrays[CONVOLUTION_WEIGHTS:]),
        ]

    def _logits(self, images: tf.Tensor) -> tf.Tensor:
        """Students × images × classes."""
        kernels, biases = self._weights[::2], self._weights[1::2]
        # Pooling before the bias and ReLU gives the same values for a quarter of the work.
        maps = _pool(_convolve(images[:, :USED_PIXELS, :USED_PIXELS], kernels[0]))
        maps = _pool(self._convolve(_activate(maps, biases[0]), kernels[1]))
        maps = _activate(self._convolve(_activate(maps, biases[1]), kernels[2]), biases[2])
        _, height, width, channels = maps.shape
        maps = tf.reshape(maps, [-1, height * width, self._count, channels // self._count])
        flat = tf.reshape(tf.transpose(maps, [2, 0, 1, 3]), [self._count, -1, kernels[3].shape[1]])
        hidden = tf.nn.relu(flat @ kernels[3] + tf.expand_dims(biases[3], 1))
        return hidden @ kernels[4] + tf.expand_dims(biases[4], 1)

    def _step(self, images: tf.Tensor, labels: tf.Tensor, teacher_logits: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            losses = distillation_loss(
                labels, self._logits(images), teacher_logits, self._alpha, self._temperature
            )
            total = tf.reduce_sum(tf.reduce_mean(losses, axis=1))
        gradients = tape.gradient(total, self._weights)
        steps = self._steps.assign_add(1.0)
        rate = self._schedule(steps - 1)
        beta1_power, beta2_power = BETA_1**steps, BETA_2**steps
        # One kernel for each weight, where Keras's optimizer traces and runs a dozen.
        for weight, mean, square, grad in zip(self._weights, self._means, self._squares, gradients):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=beta1_power,
                beta2_power=beta2_power,
                lr=rate,
                beta1=BETA_1,
                beta2=BETA_2,
                epsilon=EPSILON,
                grad=grad,
            )


def logits_of(model: keras.Model, images: Any) -> Any:
    """Unlike `predict`, this needs no trace and no second copy of the images."""
    return np.concatenate([model(chunk, training=False) for chunk in _chunks(images)])


@lru_cache(maxsize=None)
def groups_work() -> bool:
    """Whether grouped convolution has correct gradients here: on a GPU, or with oneDNN."""
    random = np.random.default_rng(0)
    maps, kernel = (
        tf.constant(random.normal(size=shape), tf.float32) for shape in [(2, 5, 5, 8), (3, 3, 4, 6)]
    )

    def gradients(convolve: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch([maps, kernel])
            loss = tf.reduce_mean(convolve(maps, kernel) ** 2)
        return tape.gradient(loss, [maps, kernel])

    try:
        grouped = tf.function(lambda: gradients(_convolve), autograph=False)()
    except (tf.errors.OpError, ValueError):
        return False
    # The tolerance allows for TensorFloat-32 on a GPU.
    return all(np.allclose(*pair, atol=0.02) for pair in zip(grouped, gradients(_convolve_each)))


def _side_by_side(starts: Sequence[Sequence[Any]]) -> list[Any]:
    """Convolutions are joined along their output channels, dense layers along a new axis."""
    weights = list(zip(*starts))
    return [
        *(np.concatenate(arrays, -1) for arrays in weights[:CONVOLUTION_WEIGHTS]),
        *(np.stack(arrays) for arrays in weights[CONVOLUTION_WEIGHTS:]),
    ]


def _convolve(maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """With more channels in `maps` than the kernel takes, TensorFlow convolves in groups."""
    return tf.nn.conv2d(maps, kernel, 1, "VALID")


def _convolve_each(maps: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    groups = maps.shape[-1] // kernel.shape[2]
    pairs = zip(tf.split(maps, groups, -1), tf.split(kernel, groups, -1))
    return tf.concat([_convolve(*pair) for pair in pairs], -1)


def _pool(maps: tf.Tensor) -> tf.Tensor:
    return tf.nn.max_pool2d(maps, 2, 2, "VALID")


def _activate(maps: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(tf.nn.bias_add(maps, bias))


def _chunks(images: Any) -> list[Any]:
    return [images[at : at + INFERENCE_BATCH] for at in range(0, len(images), INFERENCE_BATCH)]
