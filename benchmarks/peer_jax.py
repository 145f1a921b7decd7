"""The workloads of step_time in JAX, with the gather, both passes and Adam compiled as one step, on one core.

Usage: peer_jax.py tiny|mlp|cnn|gpt|resnet
Prints the microseconds of a step. Images have their channels last, and batch norm keeps no running statistics.
"""

import functools
import itertools
import math
import os
import sys
import time
from collections.abc import Callable

import jax
import numpy
from jax import Array
from jax import numpy as jnp

TIMED_EPOCHS = 2
RANDOM = numpy.random.default_rng(0)
Weights = list[Array]


class Layers:
    """Hands out the weights in the order of their use, and makes those that aren't there yet."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.used = weights, 0

    def weight(self, *shape: int) -> Array:
        if self.used == len(self.weights):
            self.weights.append(jnp.asarray(RANDOM.uniform(-1, 1, shape) / math.sqrt(math.prod(shape[:-1]))))
        self.used += 1
        return self.weights[self.used - 1]

    def linear(self, x: Array, outputs: int) -> Array:
        return x @ self.weight(x.shape[-1], outputs) + self.weight(outputs)

    def conv(self, x: Array, outputs: int, size: int, stride: int = 1) -> Array:
        kernel, padding = self.weight(size, size, x.shape[-1], outputs), [(size // 2, size // 2)] * 2
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    def norm(self, x: Array, axes: tuple[int, ...]) -> Array:
        return jax.nn.standardize(x, axes) * self.weight(x.shape[-1]) + self.weight(x.shape[-1])


def max_pool(x: Array, size: int, padding: int) -> Array:
    edges = [(0, 0), (padding, padding), (padding, padding), (0, 0)]
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, 2, 2, 1), edges)


def mlp(hidden: int, layers: Layers, x: Array) -> Array:
    return layers.linear(jax.nn.relu(layers.linear(x, hidden)), 10)


def cnn(layers: Layers, x: Array) -> Array:
    for width in (16, 32):
        x = max_pool(jax.nn.relu(layers.conv(x, width, 3) + layers.weight(width)), 2, 0)
    return layers.linear(x.reshape(len(x), -1), 10)


def gpt(layers: Layers, tokens: Array) -> Array:
    x = layers.weight(256, 64)[tokens] + layers.weight(32, 64)
    for _ in range(2):
        heads = jnp.unstack(layers.linear(layers.norm(x, (-1,)), 192).reshape(-1, 32, 3, 4, 16), axis=2)
        x += layers.linear(jax.nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape), 64)
        x += layers.linear(jax.nn.gelu(layers.linear(layers.norm(x, (-1,)), 256), approximate=False), 64)
    return layers.linear(x, 256)


def resnet(layers: Layers, x: Array) -> Array:
    def normed(image: Array, outputs: int, size: int, stride: int) -> Array:
        return layers.norm(layers.conv(image, outputs, size, stride), (0, 1, 2))

    x = max_pool(jax.nn.relu(normed(x, 64, 7, 2)), 3, 1)
    for inputs, outputs in itertools.pairwise([64, 64, 64, 128, 128, 256, 256, 512, 512]):
        main = normed(jax.nn.relu(normed(x, outputs, 3, outputs // inputs)), outputs, 3, 1)
        x = jax.nn.relu(main + (x if inputs == outputs else normed(x, outputs, 1, 2)))
    return layers.linear(x.mean((1, 2)), 1000)


def workload(name: str) -> tuple[Callable[[Layers, Array], Array], Array, Array, int]:
    def classified(*shape: int) -> tuple[Array, Array]:
        return jnp.asarray(RANDOM.standard_normal(shape, "float32")), jnp.asarray(RANDOM.integers(10, size=shape[0]))

    if name == "tiny":
        return functools.partial(mlp, 64), *classified(32_000, 64), 32
    if name == "mlp":
        return functools.partial(mlp, 256), *classified(25_600, 784), 64
    if name == "cnn":
        return cnn, *classified(3_200, 28, 28, 1), 64
    if name == "resnet":
        return resnet, *classified(480, 64, 64, 3), 16
    tokens, targets = jnp.asarray(RANDOM.integers(256, size=(2, 1_600, 32)))
    return gpt, tokens, targets, 16


def main(name: str) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    network, inputs, labels, batch_size = workload(name)
    weights: Weights = []
    network(Layers(weights), inputs[:1])

    def loss_of(weights: Weights, x: Array, y: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(network(Layers(weights), x)), y[..., None], -1).mean()

    def step(state: tuple[Weights, Weights, Weights, Array], rows: tuple[Array, Array], index: Array) -> object:
        weights, means, squares, count = state
        gradients = jax.grad(loss_of)(weights, rows[0][index], rows[1][index])
        means = [0.9 * mean + 0.1 * one for mean, one in zip(means, gradients, strict=True)]
        squares = [0.999 * square + 0.001 * one * one for square, one in zip(squares, gradients, strict=True)]
        rate, scale = 1e-3 / (1 - 0.9**count), 1 / (1 - 0.999**count)
        weights = [w - rate * m / (jnp.sqrt(s * scale) + 1e-8) for w, m, s in zip(weights, means, squares, strict=True)]
        return weights, means, squares, count + 1

    compiled = jax.jit(step, donate_argnums=0)
    state = (weights, *([jnp.zeros_like(one) for one in weights] for _ in range(2)), jnp.ones(()))
    ends = []
    for _ in range(1 + TIMED_EPOCHS):
        for index in RANDOM.permutation(len(inputs)).astype("int32").reshape(-1, batch_size):
            state = compiled(state, (inputs, labels), index)
        jax.block_until_ready(state)
        ends.append(time.perf_counter())
    print((ends[-1] - ends[0]) * 1e6 / TIMED_EPOCHS / (len(inputs) // batch_size))


if __name__ == "__main__":
    main(sys.argv[1])
