"""Composes policies at random from ordinary ops, branches, loops, variables and draws.

Every layer maps floats of shape (batch, 6) to the same, so any may follow any other.
"""

from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

WIDTH = 6


@dataclass
class Parts:
    """What a layer may make, once, and keep on the saved module."""

    rng: np.random.Generator
    dtype: tf.DType
    module: tf.Module = field(default_factory=tf.Module)
    draws: bool = False
    writes: bool = False

    def keep(self, value):
        setattr(self.module, f"part_{len(vars(self.module))}", value)
        return value

    def weight(self, *shape):
        values = self.rng.normal(size=shape) / np.sqrt(shape[0] if len(shape) > 1 else 1)
        return self.keep(tf.Variable(values.astype(self.dtype.as_numpy_dtype)))

    def memory(self, value, **options):
        self.writes = True
        return self.keep(tf.Variable(value, **options))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def layer(self, depth):
        """Within a branch or a loop, mostly one that only computes."""
        kinds = PLAIN if depth > 1 else PLAIN + BATCHED + CONTROL
        return self.pick(*kinds)(self, depth + 1)


def rows(x):
    return tf.shape(x)[0]


def like(value, x):
    return tf.cast(value, x.dtype)


def squashed(x):
    return x / (1 + abs(x))


def dense(parts, depth):
    w, b = parts.weight(WIDTH, WIDTH), parts.weight(WIDTH)
    return parts.pick(
        lambda x: x @ w + b,
        lambda x: tf.nn.bias_add(tf.matmul(x, w, transpose_b=True), b),
        lambda x: tf.einsum("bi,ij->bj", x, w),
        lambda x: tf.squeeze(x[:, None] @ w[None], 1) * b,
        lambda x: tf.transpose(tf.matmul(w, x, transpose_b=True)),
        lambda x: tf.linalg.matvec(tf.linalg.diag(x), b) + tf.linalg.diag_part(w),
    )


def activation(parts, depth):
    function = parts.pick(
        *(tf.nn.relu, tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu, tf.nn.relu6, tf.nn.softsign),
        *(tf.tanh, tf.sigmoid, tf.nn.softplus, tf.nn.softmax, tf.nn.log_softmax, tf.nn.silu),
        *(tf.nn.gelu, tf.math.erf, tf.math.log_sigmoid, tf.atan, tf.abs),
        lambda x: tf.sign(x) * tf.math.log1p(abs(x)),
        lambda x: tf.math.expm1(tf.minimum(x, 3)),
        lambda x: tf.sinh(squashed(x)) + tf.atanh(squashed(x) * 0.9) + tf.asin(squashed(x) / 2),
        lambda x: tf.math.divide_no_nan(squashed(x), tf.round(squashed(x[:, ::-1]) * 2)),
        lambda x: tf.math.xlogy(tf.nn.relu(squashed(x)), tf.nn.relu(x)),
        lambda x: tf.where(x > 0, tf.sqrt(x), -x),
        lambda x: tf.clip_by_value(x, -1, 1),
        lambda x: tf.math.l2_normalize(x, 1),
        lambda x: tf.maximum(x, 1.5 * x),
        lambda x: x * like(x >= 0.5, x),
    )
    # Something of the input stays, so that saturated scores do not all tie.
    return parts.pick(function, lambda x: function(x) + x / 4, lambda x: function(x) + x / 4)


def rearrangement(parts, depth):
    order = parts.rng.permutation(WIDTH)
    return parts.pick(
        lambda x: tf.gather(x, order, axis=1),
        lambda x: tf.reshape(tf.transpose(tf.reshape(x, [-1, 2, 3]), [0, 2, 1]), tf.shape(x)),
        lambda x: tf.concat(tf.split(x, [2, -1], 1)[::-1], 1),
        lambda x: tf.stack(tf.unstack(x, WIDTH, 1)[::-1], 1),
        lambda x: tf.pad(x[..., 1:], [[0, 0], [0, 1]]) + x,
        lambda x: tf.tile(tf.slice(x, [0, 1], [-1, 3]), [1, 2]) - x,
        lambda x: tf.reshape(tf.reshape(x, [rows(x) * 2, -1]) * [1, 2, 3], [rows(x), WIDTH]),
        lambda x: x * tf.ones_like(x) + tf.zeros(tf.shape(x), x.dtype),
        lambda x: x + tf.broadcast_to(x[:, :1], tf.shape(x)),
        lambda x: tf.cumsum(x, 1),
        lambda x: tf.sort(x, 1),
        lambda x: x - tf.reduce_max(x, 1, keepdims=True) / 2,
        lambda x: x + tf.one_hot(tf.argmin(x, 1), WIDTH, dtype=x.dtype),
        lambda x: x + tf.gather(x, tf.argmax(x, 1), batch_dims=1)[:, None],
        lambda x: x + like(tf.cast(squashed(x) * 7, tf.int32) // 2 % 3, x),
    )


def table(parts, depth):
    keys, values = np.int64([-2, 0, 1, 3]), parts.rng.normal(size=4).astype("f")
    lookup = parts.keep(
        tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), 0.5)
    )
    embedding = parts.weight(4, WIDTH)
    return parts.pick(
        lambda x: x + like(lookup.lookup(tf.cast(squashed(x) * 4, tf.int64)), x),
        lambda x: x + tf.gather(embedding, tf.argmax(x[:, :4], 1)),
    )


def batch_value(parts, depth):
    n = int(parts.pick(2, 3, 4, 12, 16, 33, 64, 100, 300))
    return parts.pick(
        lambda x: x + like(tf.range(rows(x)) // n, x)[:, None],
        lambda x: x * like(tf.minimum(rows(x), n), x) / n,
        lambda x: x + like(rows(x) % n == 0, x) + like(tf.size(x) > n * WIDTH, x),
        lambda x: x + like(tf.maximum(rows(x) - n, 0), x) / 10,
        lambda x: x - tf.reduce_mean(x[:n], 0) / 2,
        lambda x: x + like(rows(x[n:]), x) / 10 + like(rows(x[::n]), x),
        lambda x: x - tf.reduce_sum(x, 0) / like(rows(x) + 1, x),
        lambda x: x + x[::-1] / 2 + x[-1:] / 3,
        lambda x: tf.concat([x, x[:1]], 0)[1:] + x / 2,
        lambda x: tf.nn.softmax(squashed(x) @ tf.transpose(squashed(x))) @ x + x,
        lambda x: x + tf.transpose(tf.math.top_k(tf.transpose(x), tf.minimum(rows(x), n))[0])[-1],
    )


def mean_row(x):
    return tf.reduce_sum(x, 0) / like(tf.maximum(rows(x), 1), x)


def value_length(parts, depth):
    limit = parts.pick(0.0, 2.5, 20.0)

    def visible(x):
        seen = x[:, 0] > limit
        return tf.cond(tf.reduce_any(seen), lambda: tf.boolean_mask(x, seen), lambda: x)

    def halvings(x):
        unfinished = lambda t: (tf.reduce_max(abs(t[-1])) > limit + 1) & (rows(t) < 12)  # noqa: E731
        grow = lambda t: [tf.concat([t, t[-1:] / 2], 0)]  # noqa: E731
        return tf.while_loop(unfinished, grow, [x[:1]], [tf.TensorShape([None, WIDTH])])[0]

    taken = parts.pick(visible, halvings, lambda x: tf.boolean_mask(x, x[:, 1] > limit))
    return lambda x: x + mean_row(taken(x)) / 2


def branch(parts, depth):
    one, other = parts.layer(depth), parts.layer(depth)
    n, limit = int(parts.pick(2, 5, 40, 64)), parts.pick(0.0, 4.0, 50.0)
    predicate = parts.pick(
        lambda x: rows(x) >= n,
        lambda x: tf.equal(rows(x), n),
        lambda x: tf.reduce_max(x) > limit,
        lambda x: x[0, 0] < -limit,
        lambda x: tf.shape(x)[1] > 3,
    )
    return lambda x: tf.cond(predicate(x), lambda: one(x), lambda: other(x))


def loop(parts, depth):
    body, w = parts.layer(depth), parts.weight(WIDTH, WIDTH)
    trips = parts.pick(
        lambda x: 0,
        lambda x: 3,
        lambda x: tf.shape(x)[1] // 2,
        lambda x: tf.minimum(rows(x) // 16, 3),
        lambda x: tf.cast(abs(squashed(x[0, 0])) * 3, tf.int32),
    )

    def repeat(x):
        step = lambda i, t: (i + 1, tf.reshape((body(t) + t) / 2, tf.shape(x)))  # noqa: E731
        shapes = (tf.TensorShape([]), tf.TensorShape([None, WIDTH]))
        count = trips(x)
        return tf.while_loop(lambda i, t: i < count, step, (0, x), shapes)[1]

    def recur(x):
        return x + tf.scan(lambda h, t: tf.tanh(h @ w + t), tf.stack([x, -x, x / 2]), 0 * x)[-1]

    return parts.pick(repeat, repeat, recur)


def memory(parts, depth):
    zeros = np.zeros(WIDTH, parts.dtype.as_numpy_dtype)

    def counter():
        count, period = parts.memory(0), int(parts.pick(1, 3, 7))
        return lambda x: x + like(count.assign_add(1) // period, x) / 4

    def average():
        mean = parts.memory(zeros)
        return lambda x: x - mean.assign(0.5 * mean + 0.25 * tf.reduce_mean(x, 0))

    def previous():
        last = parts.memory(zeros)

        def step(x):
            before = last.read_value()
            last.assign(x[-1])
            return x + before / 2

        return step

    def history():
        seen = parts.memory(zeros[None], shape=[None, WIDTH])
        return lambda x: x + mean_row(seen.assign(tf.concat([seen, x[:1]], 0)[-4:]))

    def held_noise():
        count = parts.memory(0)
        seed = lambda: tf.stack([7, count.assign_add(1) // 3])  # noqa: E731
        return lambda x: x + like(tf.random.stateless_normal([WIDTH], seed()), x)

    def unread():
        count = parts.memory(0)
        return lambda x: (count.assign_add(rows(x)), x)[1]

    return parts.pick(counter, average, previous, history, held_noise, unread)()


def check(parts, depth):
    def asserted(x):
        tf.debugging.assert_less(x, like(40, x), "too large")
        tf.debugging.assert_equal(tf.shape(x)[1], WIDTH)
        return x

    return parts.pick(asserted, lambda x: x + tf.debugging.check_numerics(tf.sqrt(x + 50), "root"))


def cancelled_noise(parts, depth):
    """Two ops with one seed draw the same, so the result is not random at all."""

    def step(x):
        seed = tf.random.uniform([2], 0, 2**31 - 1, tf.int32)
        one = tf.random.stateless_normal([rows(x), WIDTH], seed)
        other = tf.random.stateless_normal([rows(x) * WIDTH], seed)
        return x + like(one - tf.reshape(other, tf.shape(x)), x)

    return step


PLAIN = (dense, dense, activation, activation, rearrangement, rearrangement)
BATCHED = (batch_value, batch_value, value_length)
CONTROL = (branch, loop)
LAYERS = (*PLAIN, *PLAIN, *BATCHED, *CONTROL, *CONTROL, table, memory, memory, check)


def head(parts):
    def categorical(x):
        return tf.random.categorical(3 * squashed(x), 1)[:, 0]

    def epsilon_greedy(x):
        anything = tf.random.uniform([rows(x)], 0, WIDTH, tf.int64)
        return tf.where(tf.random.uniform([rows(x)]) < 0.2, anything, tf.argmax(x, 1))

    def one_coin(x):
        anything = lambda: tf.random.uniform([rows(x)], 0, WIDTH, tf.int64)  # noqa: E731
        return tf.cond(tf.random.uniform([]) < 0.2, anything, lambda: tf.argmax(x, 1))

    def inverse_cdf(x):
        passed = tf.random.uniform([rows(x), 1], dtype=x.dtype) > tf.cumsum(tf.nn.softmax(x), 1)
        return tf.reduce_sum(tf.cast(passed[:, :-1], tf.int32), 1)

    def seeded_normal(x):
        seed = tf.random.uniform([2], 0, 2**31 - 1, tf.int32)
        return squashed(x) + tf.random.stateless_normal(tf.shape(x), seed, dtype=x.dtype)

    random = (
        *(categorical, epsilon_greedy, one_coin, inverse_cdf, seeded_normal),
        lambda x: tf.tanh(squashed(x) + tf.random.normal(tf.shape(x), 0, 0.3, x.dtype)),
        lambda x: squashed(x) + tf.random.truncated_normal([WIDTH], dtype=x.dtype),
        lambda x: tf.random.uniform(tf.shape(x), dtype=x.dtype) < tf.sigmoid(x),
    )
    parts.draws = not parts.writes and parts.rng.random() < 0.2
    if parts.draws:
        return parts.pick(*random)
    return parts.pick(
        *[lambda x: x, lambda x: tf.argmax(x, 1)] * 2,
        lambda x: tf.tanh(x / 4),
        lambda x: tf.minimum(tf.argmax(x, 1, tf.int32), 4),
        lambda x: x[:, 0] > x[:, 1],
        lambda x: tf.math.top_k(x, 2).indices,
    )


@dataclass(frozen=True)
class RandomPolicy:
    seed: int
    path: str
    spec: tf.TensorSpec
    draws: bool
    writes: bool
    layers: tuple[str, ...]
    is_epsilon_greedy: bool


def save_random_policy(seed, path, with_head=True):
    rng = np.random.default_rng(seed)
    given = tf.as_dtype(rng.choice(["float32"] * 8 + ["float64", "float64", "int32", "uint8"]))
    parts = Parts(rng, tf.float64 if given == tf.float64 and rng.random() < 0.7 else tf.float32)
    kinds = [parts.pick(*LAYERS) for _ in range(rng.integers(1, 5))]
    kinds += [cancelled_noise] * (rng.random() < 0.02)
    layers = [kind(parts, 0) for kind in kinds] + [head(parts)]
    spec = tf.TensorSpec([parts.pick(*[None] * 6, 1, 4), WIDTH], given)

    def step(x):
        x = tf.cast(x, parts.dtype)
        for layer in layers if with_head else layers[:-1]:
            x = layer(x)
        return x

    parts.module.__call__ = tf.function(step, input_signature=[spec], autograph=False)
    tf.saved_model.save(parts.module, str(path))
    names = tuple(kind.__name__ for kind in kinds)
    explores = layers[-1].__name__ in ("epsilon_greedy", "one_coin")
    return RandomPolicy(seed, str(path), spec, parts.draws, parts.writes, names, explores)
