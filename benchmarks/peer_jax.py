"""The workloads of step_time in JAX, with the gather, both passes and Adam compiled as one step, on one core.

Usage: peer_jax.py tiny|mlp|cnn|gpt|resnet
Prints the microseconds of a step. Images have their channels last, and batch norm keeps no running statistics.
"""

import functools
import os
import sys
import time
from collections.abc import Callable

import jax
from jax import Array
from jax import numpy as jnp
from jax_parts import RANDOM, Layers, State, Weights, adam, cross_entropy, initial_state, max_pool, resnet

TIMED_EPOCHS = 2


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
        return functools.partial(resnet, 1000), *classified(480, 64, 64, 3), 16
    tokens, targets = jnp.asarray(RANDOM.integers(256, size=(2, 1_600, 32)))
    return gpt, tokens, targets, 16


def main(name: str) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    network, inputs, labels, batch_size = workload(name)
    weights: Weights = []
    network(Layers(weights), inputs[:1])

    def loss_of(weights: Weights, x: Array, y: Array) -> Array:
        return cross_entropy(network(Layers(weights), x), y)

    def step(state: State, rows: tuple[Array, Array], index: Array) -> State:
        return adam(state, jax.grad(loss_of)(state.weights, rows[0][index], rows[1][index]))

    compiled = jax.jit(step, donate_argnums=0)
    state = initial_state(weights)
    ends = []
    for _ in range(1 + TIMED_EPOCHS):
        for index in RANDOM.permutation(len(inputs)).astype("int32").reshape(-1, batch_size):
            state = compiled(state, (inputs, labels), index)
        jax.block_until_ready(state)
        ends.append(time.perf_counter())
    print((ends[-1] - ends[0]) * 1e6 / TIMED_EPOCHS / (len(inputs) // batch_size))


if __name__ == "__main__":
    main(sys.argv[1])
