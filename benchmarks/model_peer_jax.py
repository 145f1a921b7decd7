"""JAX's side of model_steps.py, with a whole step compiled. Prints a line after each step, until it is killed.

Usage: model_peer_jax.py MODEL DATA BATCH_SIZE PRECISION
"""

import itertools
import sys
from collections.abc import Callable
from functools import partial

import jax
import numpy
from jax import Array
from jax import numpy as jnp
from jax_parts import Layers, State, Weights, adam, cross_entropy, initial_state, max_pool, resnet

HEAD_WIDTH = 64


def attention(layers: Layers, x: Array, causal: bool) -> Array:
    """jax.nn.dot_product_attention has no dropout."""
    batch, tokens, width = x.shape
    query, key, value = layers.linear(x, 3 * width).reshape(batch, tokens, 3, -1, HEAD_WIDTH).transpose(2, 0, 3, 1, 4)
    scores = (query @ key.mT / HEAD_WIDTH**0.5).astype("float32")
    if causal:
        scores = jnp.where(jnp.tri(tokens, dtype=bool), scores, -1e30)
    mixed = layers.dropout(jax.nn.softmax(scores)).astype(value.dtype) @ value
    return layers.dropout(layers.linear(mixed.transpose(0, 2, 1, 3).reshape(x.shape), width))


def gpt(width: int, depth: int, layers: Layers, tokens: Array) -> Array:
    words = layers.weight(50257, width)
    x = layers.dropout(words[tokens] + layers.weight(1024, width)[: tokens.shape[1]])
    for _ in range(depth):
        x += attention(layers, layers.norm(x), causal=True)
        x += layers.dropout(layers.linear(jax.nn.gelu(layers.linear(layers.norm(x), 4 * width)), width))
    return layers.product(layers.norm(x).reshape(-1, width), words.T)


def encoder(layers: Layers, tokens: Array, width: int = 384) -> Array:
    x = layers.weight(8000, width)[tokens] + layers.weight(tokens.shape[1], width)
    for _ in range(4):
        x = layers.norm(x + attention(layers, x, causal=False))
        hidden = layers.dropout(jax.nn.gelu(layers.linear(x, 4 * width), approximate=False))
        x = layers.norm(x + layers.dropout(layers.linear(hidden, width)))
    return layers.linear(x.mean(1), 10)


def unet(layers: Layers, x: Array) -> Array:
    def block(x: Array, width: int) -> Array:
        for _ in range(2):
            x = layers.conv(x, width, 3) + layers.weight(width)
            groups = jax.nn.standardize(x.reshape(len(x), -1, 8, width // 8), (1, 3))
            x = jax.nn.silu(layers.affine(groups.reshape(x.shape)))
        return x

    top = block(x, 32)
    middle = block(max_pool(top, 2, 0), 64)
    x = block(max_pool(middle, 2, 0), 128)
    for skip in (middle, top):
        x = block(jnp.concatenate([x.repeat(2, 1).repeat(2, 2), skip], -1), skip.shape[-1])
    return layers.linear(x, 3)


def lstm(layers: Layers, tokens: Array, width: int = 256) -> Array:
    def cell(recurrent: Array, state: tuple[Array, Array], gates: Array) -> tuple[tuple[Array, Array], Array]:
        write, keep, new, read = jnp.split(gates + layers.product(state[0], recurrent), 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
        output = jax.nn.sigmoid(read) * jnp.tanh(memory)
        return (output, memory), output

    x, zeros = layers.weight(1000, width)[tokens.T], jnp.zeros((len(tokens), width))
    for _ in range(2):
        x = jax.lax.scan(partial(cell, layers.weight(width, 4 * width)), (zeros, zeros), layers.linear(x, 4 * width))[1]
    return layers.linear(x[-1], 10)


def mlp(activation: Callable[[Array], Array], widths: list[int], layers: Layers, x: Array) -> Array:
    for width in widths[:-1]:
        x = activation(layers.linear(x, width))
    return layers.linear(x, widths[-1])


def table(layers: Layers, ids: Array) -> Array:
    return mlp(jax.nn.relu, [256, 128, 2], layers, layers.weight(500_000, 32)[ids].reshape(len(ids), -1))


def next_token_loss(scores: Array, tokens: Array) -> Array:
    return cross_entropy(scores, jnp.roll(tokens, -1, 1).ravel())


def mse_loss(outputs: Array, targets: Array) -> Array:
    return ((outputs - targets) ** 2).mean()


MODELS: dict[str, tuple[Callable[[Layers, Array], Array], Callable[[Array, Array], Array]]] = {
    "distilgpt2": (partial(gpt, 768, 6), next_token_loss),
    "gpt": (partial(gpt, 256, 4), next_token_loss),
    "encoder": (encoder, cross_entropy),
    "resnet": (partial(resnet, 100), cross_entropy),
    "unet": (unet, mse_loss),
    "lstm": (lstm, cross_entropy),
    "wide": (partial(mlp, jax.nn.relu, [2048, 2048, 2048, 10]), cross_entropy),
    "surrogate": (partial(mlp, jnp.tanh, [128, 128, 128, 128, 4]), mse_loss),
    "table": (table, cross_entropy),
}


def batches_of(rows: numpy.ndarray, size: int) -> list[Array]:
    if rows.ndim == 4:
        rows = rows.transpose(0, 2, 3, 1)
    return [jnp.asarray(batch) for batch in numpy.split(rows, len(rows) // size)]


def main(name: str, data: str, batch_size: str, precision: str) -> None:
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    (network, loss), dtype = MODELS[name], "bfloat16" if precision == "bf16-mixed" else "float32"
    inputs, targets = (batches_of(numpy.load(data)[key], int(batch_size)) for key in "xy")

    def step(state: State, x: Array, y: Array) -> State:
        gradients = jax.grad(lambda weights: loss(network(Layers(weights, dtype, state.step), x), y))(state.weights)
        return adam(state, gradients, weight_decay=0.01)

    weights: Weights = []
    network(Layers(weights), inputs[0][:1])
    compiled, state = jax.jit(step, donate_argnums=0), initial_state(weights)
    for x, y in itertools.cycle(zip(inputs, targets, strict=True)):
        state = jax.block_until_ready(compiled(state, x, y))
        print("step", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
