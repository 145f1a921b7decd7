"""Layers and Adam for the peers in JAX. Images have their channels last, and batch norm keeps no running statistics."""

import itertools
import math
from typing import NamedTuple

import jax
import numpy
from jax import Array
from jax import numpy as jnp

RANDOM = numpy.random.default_rng(0)
Weights = list[Array]


class Layers:
    """Hands out the weights in the order of their use, and makes those that aren't there yet.

    Products and convolutions compute in `dtype`, as under autocast. Dropout draws from `seed`.
    """

    def __init__(self, weights: Weights, dtype: str = "float32", seed: Array | int = 0) -> None:
        self.weights, self.used, self.dtype, self.key = weights, 0, dtype, jax.random.key(seed)

    def weight(self, *shape: int) -> Array:
        if self.used == len(self.weights):
            self.weights.append(jnp.asarray(RANDOM.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[:-1]))))
        self.used += 1
        return self.weights[self.used - 1]

    def product(self, x: Array, matrix: Array) -> Array:
        rows = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        return (rows @ matrix.astype(self.dtype)).reshape(*x.shape[:-1], -1)

    def linear(self, x: Array, outputs: int) -> Array:
        return self.product(x, self.weight(x.shape[-1], outputs)) + self.weight(outputs).astype(self.dtype)

    def conv(self, x: Array, outputs: int, size: int, stride: int = 1) -> Array:
        kernel, padding = self.weight(size, size, x.shape[-1], outputs), [(size // 2, size // 2)] * 2
        operands = x.astype(self.dtype), kernel.astype(self.dtype)
        return jax.lax.conv_general_dilated(
            *operands, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    def affine(self, x: Array) -> Array:
        return x * self.weight(x.shape[-1]) + self.weight(x.shape[-1])

    def norm(self, x: Array, axes: tuple[int, ...] = (-1,)) -> Array:
        return self.affine(jax.nn.standardize(x.astype("float32"), axes))

    def dropout(self, x: Array) -> Array:
        self.key, key = jax.random.split(self.key)
        return jnp.where(jax.random.bernoulli(key, 0.9, x.shape), x / 0.9, 0)


def max_pool(x: Array, size: int, padding: int) -> Array:
    edges = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, 2, 2, 1), edges)


def resnet(classes: int, layers: Layers, x: Array) -> Array:
    def normed(image: Array, outputs: int, size: int, stride: int) -> Array:
        return layers.norm(layers.conv(image, outputs, size, stride), (0, 1, 2))

    x = max_pool(jax.nn.relu(normed(x, 64, 7, 2)), 3, 1)
    for inputs, outputs in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        main = normed(jax.nn.relu(normed(x, outputs, 3, outputs // inputs)), outputs, 3, 1)
        x = jax.nn.relu(main + (x if inputs == outputs else normed(x, outputs, 1, 2)))
    return layers.linear(x.mean((1, 2)), classes)


def cross_entropy(scores: Array, labels: Array) -> Array:
    scores = scores.astype("float32")
    return (jax.nn.logsumexp(scores, -1) - jnp.take_along_axis(scores, labels[..., None], -1)[..., 0]).mean()


class State(NamedTuple):
    weights: Weights
    means: Weights
    squares: Weights
    step: Array


def initial_state(weights: Weights) -> State:
    means, squares = ([jnp.zeros_like(one) for one in weights] for _ in range(2))
    return State(weights, means, squares, jnp.int32(1))


def adam(state: State, gradients: Weights, weight_decay: float = 0) -> State:
    means = [0.9 * mean + 0.1 * one for mean, one in zip(state.means, gradients, strict=True)]
    squares = [0.999 * square + 0.001 * one * one for square, one in zip(state.squares, gradients, strict=True)]
    rate, scale, kept = 1e-3 / (1 - 0.9**state.step), 1 / (1 - 0.999**state.step), 1 - 1e-3 * weight_decay
    triples = zip(state.weights, means, squares, strict=True)
    weights = [kept * weight - rate * mean / (jnp.sqrt(square * scale) + 1e-8) for weight, mean, square in triples]
    return State(weights, means, squares, state.step + 1)
