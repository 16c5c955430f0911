import itertools
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxbasics as jb
from jaxbasics.cli.app import app

pytestmark = pytest.mark.usefixtures("clock")


def ramp(size, dtype=np.float32):
    return (np.arange(1, size + 1, dtype=dtype),)


def double(x):
    return x + x


def by_runner(result):
    return {row.runner: row for row in result.rows}


def test_the_table_the_plot_and_the_counts():
    def square(size):
        return (np.ones((size, size), np.float32),)

    result = jb.benchmark(
        lambda a: a @ a, square, np.array([2, 64]), {"<numpy>": lambda a: a @ a}, vmap=3
    )
    runners = ["<numpy>", "eager", "jit", "jit loop", "vmap"]
    table = result.table()
    assert table.select("size", "runner").rows() == list(itertools.product([2, 64], runners))
    compiled = table.drop_nulls("compile")
    assert compiled["flops"].to_list() == [2 * 2**3] * 3 + [2 * 64**3] * 3
    assert compiled["limit"].to_list() == ["dispatch"] * 3 + ["arithmetic"] * 3
    assert "&lt;numpy&gt;" in result._repr_html_() and "arithmetic" in repr(result)
    legend = result.plot().axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()][:-1] == runners


def test_the_stages_are_timed_apart_and_compiling_is_repaid(clock):
    def f(x):
        clock.spend(10 if isinstance(x, jax.core.Tracer) else 4)
        return -x

    def taking(seconds):
        return lambda x: (clock.spend(seconds), -x)[1]

    result = jb.benchmark(f, ramp, 5000, {"slow": taking(9), "quick": taking(3)})
    rows, tick = by_runner(result), clock.tick
    assert [row.run - tick for row in rows.values()] == [9, 3, 4, 0]
    jit = rows["jit"]
    assert (jit.trace, jit.compile, jit.transfer) == (10 + tick, tick, tick)
    assert (jit.flops, jit.bytes, jit.limit) == (5000, 40_000, "memory")
    assert result.repaid_at == {5000: 4}  # against the quicker peer
    assert jb.benchmark(f, ramp, 3).repaid_at == {3: 3}  # against eager
    assert jb.benchmark(f, ramp, 3, {"level": taking(0)}).repaid_at == {3: math.inf}


def test_a_batch_shares_some_arguments_and_draws_the_others(clock):
    scales, seen = itertools.count(1), []

    def batched(x, scale):
        seen.append((x.shape, scale.tolist()))
        clock.spend(8 - clock.tick)
        return np.outer(scale, x)

    result = jb.benchmark(
        jnp.multiply,
        lambda size: (*ramp(size), np.float32(next(scales))),
        3,
        vmap=4,
        in_axes=(None, 0),
        against_batch={"outer": batched},
    )
    assert seen[0] == ((3,), [1, 2, 3, 4])
    assert by_runner(result)["outer"].run == 2


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.int64])
def test_both_sides_get_the_dtype_that_was_given(dtype):
    seen = set()

    def f(x):
        seen.add(x.dtype)
        return x + x

    jb.benchmark(f, lambda size: ramp(size, dtype), 3, {"numpy": f})
    assert seen == {np.dtype(dtype)}
    assert not jax.config.jax_enable_x64


def test_pytrees_constants_and_nan_in_the_same_place():
    def f(tree, count, word):
        return {"head": (tree["x"][:count], len(word)), "sum": tree["x"][1:].sum()}

    def plain(tree, count, word):
        return {"sum": 5.0, "head": [tree["x"][:count].tolist(), 3]}

    arguments = ({"x": np.float32([np.nan, 2, 3])}, 2, "abc")
    assert not jb.benchmark(f, lambda _: arguments, 3, {"plain": plain}, vmap=True).notes


def test_a_peer_that_works_in_place_always_gets_the_original():
    x, seen = np.float32([1, 2, 3]), set()

    def in_place(x):
        seen.add(tuple(x))
        x *= 2
        return x

    jb.benchmark(double, lambda _: (x,), 3, {"in place": in_place, "after": double})
    assert seen == {(1, 2, 3)} and x.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("f", "peer", "dtype", "words"),
    [
        (double, lambda x: x * 2.01, np.float32, r"at answer\[0\] f gives 2, not 2.0"),
        (double, lambda x: x * (2 + 1e-6), np.float64, "3 of 3 entries"),
        (double, lambda x: 2 * x[:, None], np.float32, "shape"),
        (double, lambda x: x * np.nan, np.float32, "not nan"),
        (double, lambda x: None, np.float32, "Return numbers"),
        (lambda x: x * 1e-20, lambda x: x * 2e-20, np.float32, "not 1.9|not 2"),
        (lambda x: x + 2**60, lambda x: x + 2**60 + 1, np.int64, "3 of 3 entries"),
        (lambda x: (x, x), lambda x: (x,), np.float32, "tuple of 2"),
        (lambda x: {"a": x}, lambda x: {"b": x}, np.float32, "same keys"),
        (lambda x: {"a": (x, x)}, lambda x: {"a": (x, -x)}, np.float32, r"answer\['a'\]\[1\]"),
    ],
)
def test_different_answers_are_refused(f, peer, dtype, words):
    with pytest.raises(ValueError, match=f"'peer' and f differ.*({words})"):
        jb.benchmark(f, lambda size: ramp(size, dtype), 3, {"peer": peer})


def test_a_tolerance_can_be_given():
    assert jb.benchmark(double, ramp, 3, {"rough": lambda x: x * 2.01}, rtol=0.01).rows


@pytest.mark.parametrize(
    ("f", "peer", "words"),
    [
        (double, lambda x: 2 * x.astype(float), "returns float64 where f returns float32"),
        (lambda x: x * np.nan, lambda x: x * np.nan, "all NaN"),
    ],
)
def test_a_doubtful_race_warns(f, peer, words):
    with pytest.warns(UserWarning, match=words):
        assert words in jb.benchmark(f, ramp, 3, {"peer": peer}).notes[0]


def test_arguments_that_are_all_constants_warn():
    with pytest.warns(UserWarning, match="no NumPy array"):
        jb.benchmark(jnp.arange, lambda size: (size,), 3, {"numpy": np.arange})


def test_what_xla_cannot_count_is_noted():
    def f(a):
        return jax.lax.fori_loop(0, 3, lambda _, a: jax.lax.linalg.cholesky(a), a)

    result = jb.benchmark(f, lambda size: (np.eye(size, dtype=np.float32),), 2)
    assert len(result.notes) == 2 and by_runner(result)["jit"].limit == "unknown"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"f": lambda x: x if x[0] > 0 else -x}, "not under jit"),
        ({"f": np.sin}, "not under jit"),
        ({"f": lambda x: None}, "returns nothing"),
        ({"f": lambda x, calls=itertools.count(): x + next(calls)}, "eager f and f differ"),  # noqa: B008
        ({"make_args": np.ones}, r"\(x,\)"),
        ({"sizes": []}, "empty"),
        ({"sizes": [2.5]}, "whole number"),
        ({"against": double}, "by name"),
        ({"against": {"jit": double}}, "another name"),
        ({"vmap": -1}, "whole number"),
        ({"in_axes": (0,)}, "vmap="),
        ({"vmap": 2, "in_axes": (None,)}, "must vary"),
        ({"vmap": 2, "against_batch": {"first": lambda x: 2 * x[0]}}, "shape"),
        ({"vmap": 10**15}, "memory"),
        ({"budget": math.nan}, "finite"),
    ],
)
def test_mistakes_are_explained(change, words):
    with pytest.raises(ValueError, match=words):
        jb.benchmark(**{"f": double, "make_args": ramp, "sizes": 3} | change)


def test_a_bug_in_f_is_not_blamed_on_jit():
    with pytest.raises(ZeroDivisionError):
        jb.benchmark(lambda x: 1 / 0, ramp, 3)


def test_the_command():
    def bench(*arguments):
        return CliRunner().invoke(app, ["bench", *arguments], catch_exceptions=False)

    answer = json.loads(bench("--sizes", "3e1", "--json").stdout, parse_constant=pytest.fail)
    found = [(row["model"], row["size"], row["runner"]) for row in answer["results"]]
    models = ["linear", "logistic", "softmax"]
    assert found == list(itertools.product(models, [30], ["numpy", "eager", "jit"]))
    assert answer["device"] == jax.devices()[0].device_kind and not answer["warnings"]
    assert "never" in bench("--sizes", "30", "--model", "linear").stdout
    for flag, value in [("--model", "forest"), ("--sizes", "0"), ("--sizes", "1e15")]:
        refused = bench(flag, value)
        assert refused.exit_code == 1 and flag in refused.stderr
