"""Threads that share JAX's transformations and their caches."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

THREADS = 4


def together(work):
    """Calls `work(number)` in every thread at once, and returns the results by number."""
    barrier = threading.Barrier(THREADS)

    def start(number):
        barrier.wait()
        return np.asarray(work(number))

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def assert_each(results, expected):
    for number, result in enumerate(results):
        np.testing.assert_allclose(result, expected(number), rtol=1e-5)


def ramp(size):
    return np.arange(size, dtype=np.float32)


def test_jit_traced_by_all_for_one_shape():
    double = jax.jit(lambda x: 2 * x)
    assert_each(together(lambda n: double(ramp(8) + n)), lambda n: 2 * (ramp(8) + n))


def test_jit_traced_for_a_shape_each():
    total = jax.jit(lambda x: x.sum())
    assert_each(together(lambda n: total(ramp(n + 2))), lambda n: ramp(n + 2).sum())


def test_jit_called_from_its_cache():
    step = jax.jit(lambda x: x + 1)
    step(ramp(4))

    def count_up(_):
        value = ramp(4)
        for _ in range(20):
            value = step(value)
        return value

    assert_each(together(count_up), lambda _: ramp(4) + 20)


def test_jit_with_static_arguments_and_trees():
    scale = jax.jit(lambda tree, factor: tree["a"] * factor + tree["b"][0], static_argnums=1)
    results = together(lambda n: scale({"a": ramp(3), "b": [ramp(3)]}, n % 2))
    assert_each(results, lambda n: ramp(3) * (n % 2 + 1))


def test_grad():
    slope = jax.grad(lambda x: jnp.sum(x * x))
    assert_each(together(lambda n: slope(ramp(4) + n)), lambda n: 2 * (ramp(4) + n))


def test_vmap():
    dot = jax.vmap(jnp.dot, in_axes=(0, None))
    rows = ramp(6).reshape(2, 3)
    assert_each(together(lambda n: dot(rows, ramp(3) + n)), lambda n: rows @ (ramp(3) + n))


def test_jit_of_vmap_of_grad():
    slopes = jax.jit(jax.vmap(jax.grad(jnp.sin)))
    assert_each(together(lambda n: slopes(ramp(n + 1))), lambda n: np.cos(ramp(n + 1)))


def test_one_array_read_by_all():
    shared = jnp.arange(16, dtype=jnp.float32) * 3
    assert_each(together(lambda _: shared), lambda _: ramp(16) * 3)
