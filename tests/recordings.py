"""Reads what an old release computed for a saved policy, and holds a `Policy` to it.

testdata/README.md describes the files. Every check raises AssertionError at the first difference.
"""

import itertools
import json
import math
from collections import OrderedDict, namedtuple
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np
import tree

TESTDATA = Path(__file__).parents[1] / "testdata"

# float32 kernels differ between releases and runtimes in the order of their sums.
TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
FALSE_ALARM = 1e-7
DRAWS = 4000
FIRST = 0

TimeStep = namedtuple("TimeStep", ["step_type", "reward", "discount", "observation"])
Step = namedtuple("Step", ["time_step", "state_before", "action", "state", "info"])

_STATISTICS = {"mode": "mode", "mean": "mean", "stddev": "stddev", "probs": "probs_parameter"}
_CONTAINERS = {
    "dict": dict,
    "OrderedDict": OrderedDict,
    "list": lambda items: list(dict(items).values()),
    "tuple": lambda items: tuple(dict(items).values()),
    "namedtuple": lambda items: namedtuple("Fields", dict(items))(**dict(items)),
}


@dataclass(frozen=True)
class Recording:
    """One case folder, and the outputs of one set of its weights.

    `exported=True` marks a TFLite, ONNX or Serving export. It has no distributions, checkpoints or
    info, and carries the variables that a step writes as further state, one per row.
    """

    folder: Path
    file: str = "expected.npz"

    @classmethod
    def all(cls, root=TESTDATA):
        """Every case under `root`, oldest stack first."""
        found = [cls(path.parent) for path in Path(root).rglob("case.json")]
        return sorted(found, key=lambda each: (tuple(map(int, each.stack.split("."))), each.name))

    @classmethod
    def named(cls, name):
        """A case of testdata, such as "tf2.3.0/dqn_greedy"."""
        return cls(TESTDATA / name)

    def __str__(self):
        return self.name

    @cached_property
    def facts(self):
        return json.loads((self.folder / "case.json").read_text())

    @cached_property
    def arrays(self):
        with np.load(self.folder / self.file) as archive:
            return {
                key: array.astype(object) if array.dtype.kind == "S" else array
                for key, array in archive.items()
            }

    @property
    def stack(self):
        return self.facts["versions"]["tensorflow"]

    @property
    def name(self):
        return f"tf{self.stack}/{self.facts['case']}"

    @property
    def path(self):
        """The SavedModel."""
        return self.folder / self.facts.get("policy", "policy")

    @property
    def deterministic(self):
        return self.facts["deterministic"]

    @property
    def has_distribution(self):
        """Whether the SavedModel holds a distribution that can be compared."""
        unusable = self.facts["distribution_is_random"] or self.facts.get("distribution_is_users")
        return self.facts["distribution_serialised"] and not unusable

    @property
    def writes_variables(self):
        return "saved_ou_state" in self.facts or self.facts.get("writes_variables", False)

    @property
    def weights(self):
        """{checkpoint or SavedModel: its recording}, ending with the weights used by default."""
        files = self.facts.get("weights", {})
        if self.facts["checkpoint"]:
            files = {"checkpoint": "expected_checkpoint.npz", "policy": "expected.npz"}
        ordered = sorted(files, key=lambda path: files[path] == "expected.npz")
        return {self.folder / path: Recording(self.folder, files[path]) for path in ordered}

    @cached_property
    def time_steps(self):
        rows = self.facts["batch_size"]
        start = np.full(rows, FIRST, np.int32), np.zeros(rows, "f"), np.ones(rows, "f")
        if self.facts["kind"] == "module":
            return [TimeStep(*start, self.nest("t0/observation"))]
        count = len({key.split("/")[0] for key in self.arrays if key.endswith("/step_type")})
        return [
            TimeStep(*(self.nest(f"t{index}/{field}") for field in TimeStep._fields))
            for index in range(count)
        ]

    def nest(self, key):
        """The array or nest recorded under a key such as "t0/action"."""
        if key in self.arrays:
            return self.arrays[key]
        layout = self.facts.get("layouts", {}).get(key.split("/")[-1])
        return self._under(key) if layout is None else _build(layout, self.leaves(key))

    def leaves(self, key):
        """The numbered arrays under a key such as "t0/state"."""
        found = self._under(key)
        return [found[str(index)] for index in range(len(found))]

    def steps(self, policy):
        """Runs the policy over the recorded time steps, carrying its state."""
        state = policy.get_initial_state(self.facts["batch_size"])
        for time_step in self.time_steps:
            step = Step(time_step, state, *self._act(policy, time_step, state))
            yield step
            state = step.state

    def check(self, policy, *, exported=False):
        """Every check that applies. Leaves the policy with the weights that it came with."""
        self.check_specs(policy)
        self.check_outputs(policy, exported=exported)
        if "train_step" in self.facts:
            assert_close(policy.get_train_step(), self.facts["train_step"], "train step")
        if exported:
            return
        if self.facts.get("metadata"):
            assert_close(policy.get_metadata(), _as_arrays(self.facts["metadata"]), "metadata")
        for checkpoint, recording in self.weights.items():
            policy.update_from_checkpoint(checkpoint)
            with _within(f"with the weights of {checkpoint.name}"):
                recording.check_outputs(policy)

    def check_specs(self, policy):
        action = self.nest("t0/action" if self.deterministic else self._drawn_key)
        for what, specs, arrays in [
            ("observation", policy.time_step_spec.observation, self.time_steps[0].observation),
            ("action", policy.action_spec, action),
        ]:
            for name, spec, array in _paired(specs, arrays, f"{what} spec"):
                actual, expected = (spec.shape, spec.dtype), (array.shape[1:], array.dtype)
                _require(actual == expected, f"{name} is {actual}, recorded {expected}")

    def check_outputs(self, policy, *, exported=False):
        """Actions, states, info, distributions and draws, for the weights in use."""
        with self._rewinding(policy, exported) as rewind:
            for index, step in enumerate(self.steps(policy)):
                self._check_step(f"t{index}", step, exported)
                if self.has_distribution and not exported:
                    result = policy.distribution(step.time_step, step.state_before)
                    self._check_distributions(f"t{index}/dist", result.action)
            if not self.deterministic:
                self._check_draws(policy, rewind, exported)
            if "ou_sequence/action" in self.arrays:
                rewind()
                self._check_noise_is_carried(policy)

    def _under(self, key):
        prefix = f"{key}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    @property
    def _drawn_key(self):
        """Where a stochastic policy's draws are. Some modules have just one for each row."""
        has_samples = any(key.startswith("samples/") for key in self.arrays)
        return "samples/action" if has_samples else "t0/dist/_/probe"

    def _act(self, policy, time_step, state):
        if self.facts["kind"] == "tf_agents":
            return policy.action(time_step, state)
        starts = time_step.step_type == FIRST
        action, state = policy.predict(time_step.observation, state, starts)
        return action, () if state is None else state, ()

    def _first_step(self, row, count):
        return tree.map_structure(lambda array: array[[row] * count], self.time_steps[0])

    def _draw(self, policy, row, count):
        action, _, _ = self._act(
            policy, self._first_step(row, count), policy.get_initial_state(count)
        )
        return action

    @contextmanager
    def _rewinding(self, policy, exported):
        """Gives a function that undoes what steps wrote to variables, and calls it at the end."""
        variables = _every_variable(policy) if self.writes_variables and not exported else []
        saved = [(variable, variable.numpy()) for variable in variables]

        def rewind():
            for variable, value in saved:
                if not np.array_equal(variable.numpy(), value):
                    variable.assign(value)

        try:
            yield rewind
        finally:
            rewind()

    def _check_step(self, prefix, step, exported):
        state = step.state[0] if exported and self.writes_variables else step.state
        assert_same(tree.flatten(state), self.leaves(f"{prefix}/state"), f"{prefix}/state")
        if self.deterministic:
            assert_same(step.action, self.nest(f"{prefix}/action"), f"{prefix}/action")
        info = self.leaves(f"{prefix}/info")
        if info and not exported:
            assert_same(tree.flatten(step.info), info, f"{prefix}/info")

    def _check_distributions(self, prefix, distributions):
        classes = self.facts["distribution_classes"]
        names = sorted(classes, key=int if "action" in self.facts.get("layouts", {}) else str)
        for name, distribution in zip(names, tree.flatten(distributions), strict=True):
            recorded = self._under(f"{prefix}/{name}")
            for key in recorded.keys() & _STATISTICS.keys():
                actual = getattr(distribution, _STATISTICS[key])()
                assert_close(actual, recorded[key], f"{prefix}/{name}/{key}")
            probe = recorded["probe"]
            # A continuous point mass gives -inf one rounding error away.
            if not ("Deterministic" in classes[name] and probe.dtype.kind == "f"):
                actual = distribution.log_prob(probe)
                assert_close(actual, recorded["log_prob"], f"{prefix}/{name}/log_prob")

    def _check_draws(self, policy, rewind, exported):
        if self._drawn_key != "samples/action":
            rows = range(self.facts["batch_size"])
            draws = np.stack([self._draw(policy, row, DRAWS) for row in rows], axis=1)
            _assert_drawn_from(draws, self._under("t0/dist/_"))
            return

        def draw_alone():
            rewind()
            return self._draw(policy, 0, 1)

        rewind()
        if self.facts.get("noise_shared_across_batch") and not exported:
            draws = np.concatenate([draw_alone() for _ in range(DRAWS)])
        else:
            draws = self._draw(policy, 0, DRAWS)
        assert_same_distribution(draws, self.nest("samples/action"))

    def _check_noise_is_carried(self, policy):
        time_step, state = self._first_step(0, 1), policy.get_initial_state(1)
        # Within one episode, so that nothing may restart the noise.
        time_step = time_step._replace(step_type=time_step.step_type + 1)
        actions = []
        for _ in range(DRAWS):
            action, state, _ = self._act(policy, time_step, state)
            actions.append(action[0])
        actual = _autocorrelation(np.array(actions))
        expected = _autocorrelation(self.arrays["ou_sequence/action"])
        # Each estimate has a standard error near 0.01. Noise that is not carried gives 0.
        _require(
            np.all(abs(actual - expected) < 0.15),
            f"consecutive actions correlate by {actual}, recorded {expected}",
        )


def assert_close(actual, expected, what):
    """Nests of the same shapes. Floats agree within TOLERANCE, everything else exactly."""
    for name, got, wanted in _paired(actual, expected, what):
        got, wanted = np.asarray(got), np.asarray(wanted)
        _require(got.shape == wanted.shape, f"{name} has shape {got.shape}, not {wanted.shape}")
        inexact = wanted.dtype.kind == "f"
        wrong = ~(np.isclose(got, wanted, **TOLERANCE) if inexact else np.equal(got, wanted))
        _require(
            not wrong.any(),
            f"{name} differs in {wrong.sum()} of {wrong.size} values: "
            f"{got[wrong][:4]}, recorded {wanted[wrong][:4]}",
        )


def assert_same(actual, expected, what):
    """As `assert_close`, and of the same dtypes."""
    assert_close(actual, expected, what)
    for name, got, wanted in _paired(actual, expected, what):
        _require(got.dtype == wanted.dtype, f"{name} is {got.dtype}, recorded {wanted.dtype}")


def assert_same_distribution(actual, expected):
    """A two-sample Kolmogorov-Smirnov test on nests of equally many draws.

    It compares each component, its distance from the median (for the spread), and the sum and
    difference of each pair (for components that wrongly share a random stream). The threshold is
    the two-sample Dvoretzky-Kiefer-Wolfowitz bound, which holds for any distribution, ties
    included, with FALSE_ALARM divided among the comparisons.
    """
    pooled = []
    for name, got, wanted in _paired(actual, expected, "draws"):
        form, recorded_form = (got.shape, got.dtype), (wanted.shape, wanted.dtype)
        _require(form == recorded_form, f"{name} are {form}, recorded {recorded_form}")
        _require(np.isfinite(got).all(), f"{name} are not finite")
        pooled.extend(np.concatenate([got, wanted]).reshape(2 * len(got), -1).T.astype(float))
    columns = [(column - np.median(column)) / (column.std() + 1e-2) for column in pooled]
    views = {f"component {i}": column for i, column in enumerate(columns)}
    views |= {f"the spread of component {i}": abs(column) for i, column in enumerate(columns)}
    for (i, left), (j, right) in itertools.combinations(enumerate(columns), 2):
        views |= {f"components {i} + {j}": left + right, f"components {i} - {j}": left - right}

    limit = math.sqrt(math.log(2 * len(views) / FALSE_ALARM) / (len(columns[0]) // 2))
    for name, values in views.items():
        distance = _ks_distance(*np.split(values, 2))
        _require(distance <= limit, f"draws differ in {name}: KS {distance:.3f} > {limit:.3f}")


def _ks_distance(one, other):
    """Forgives a rounding error, which would otherwise split a point mass in two."""

    def excess(left, right):
        left, right = np.sort(left), np.sort(right)
        below = np.searchsorted(right, left + 1e-3, side="right")
        return np.max(np.arange(1, len(left) + 1) - below) / len(left)

    return max(excess(one, other), excess(other, one))


def _assert_drawn_from(draws, recorded):
    """Tests draws of shape (count, rows, ...) against a distribution recorded without samples."""
    if "probs" in recorded:
        chosen = draws[..., None] == np.arange(recorded["probs"].shape[-1])
        _assert_mean(chosen, recorded["probs"], 0.5, "the frequencies")
    elif "stddev" in recorded:
        _assert_mean(draws, recorded["mean"], recorded["stddev"], "the mean")
        squares = (draws - recorded["mean"]) ** 2
        _assert_mean(squares, recorded["stddev"] ** 2, squares.std(axis=0), "the variance")
    else:
        # The probes are true draws, so their normal scores among ours are standard normal.
        ranks = ((draws < recorded["probe"]).sum(axis=0) + 0.5) / (len(draws) + 1)
        chi_square = sum(NormalDist().inv_cdf(rank) ** 2 for rank in ranks.flat)
        tail = -math.log(FALSE_ALARM)
        limit = ranks.size + 2 * math.sqrt(ranks.size * tail) + 2 * tail  # Laurent and Massart.
        _require(chi_square <= limit, f"recorded draws are outliers: chi-square {chi_square:.0f}")


def _assert_mean(values, expected, stddev, what):
    error = abs(values.mean(axis=0) - expected)
    # Seven standard errors: 3e-12 for each comparison.
    limit = 7 * stddev / math.sqrt(len(values))
    _require(np.all(error <= limit), f"draws miss {what} by up to {error.max():.3g}")


def _every_variable(policy):
    """`policy.variables()` is TF-Agents' own list, which in 0.5 leaves out the noise."""
    import tensorflow as tf

    tracked = tf.train.TrackableView(policy.saved_model).descendants()
    return [each for each in tracked if isinstance(each, tf.Variable)]


def _autocorrelation(sequence):
    centred = sequence - sequence.mean(axis=0)
    return (centred[1:] * centred[:-1]).mean(axis=0) / centred.var(axis=0)


def _build(layout, leaves):
    if isinstance(layout, int):
        return leaves[layout]
    [(kind, items)] = layout.items()
    return _CONTAINERS[kind]([(key, _build(child, leaves)) for key, child in items])


def _as_arrays(values):
    return {key: np.asarray(value) for key, value in values.items()}


def _paired(actual, expected, what):
    """Yields (name, actual leaf, expected leaf) for two nests, which must have the same paths."""
    got, wanted = dict(tree.flatten_with_path(actual)), dict(tree.flatten_with_path(expected))
    _require(got.keys() == wanted.keys(), f"{what} has leaves {[*got]}, recorded {[*wanted]}")
    for path in wanted:
        yield "/".join(map(str, (what, *path))), got[path], wanted[path]


@contextmanager
def _within(circumstance):
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{circumstance}: {error}") from error


def _require(condition, message):
    """Not an `assert`, which `python -O` would drop from the corpus check."""
    if not condition:
        raise AssertionError(message)
