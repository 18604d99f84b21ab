"""What cannot run is told so at the user's line, with the fix."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from oracle import mesh_of, next_line, normal, same_as_jax

import weft


def refusal(function, *args, **options):
    with pytest.raises(weft.Error) as caught:
        weft.jit(function, **options)(*args)
    assert caught.value.file == __file__
    assert len(str(caught.value).splitlines()) <= 15
    return caught.value


def double(params):
    return jax.tree.map(lambda x: 2 * x, params)


def test_indivisible_shards_are_all_named_and_can_be_padded():
    params = {"q_norm": normal(10, 2), "k_norm": normal(10, 2), "fine": normal(8, 2)}
    rows = NamedSharding(mesh_of(fsdp=4), P("fsdp"))
    error = refusal(double, params, in_shardings=rows)
    assert set(error.paths) == {"params.q_norm", "params.k_norm"}
    assert 'uneven="pad"' in str(error)
    jitted = weft.jit(double, in_shardings=rows, uneven="pad")
    np.testing.assert_array_equal(jitted(params)["q_norm"], 2 * params["q_norm"])


def test_an_indivisible_shard_map():
    spread = jax.shard_map(jnp.sin, in_specs=P("x"), out_specs=P("x"))
    line = next_line()
    error = refusal(lambda x: spread(x), normal(6), mesh={"x": 4})
    assert (error.line, "help:" in str(error)) == (line, True)


def test_an_indivisible_explicit_sharding():
    with jax.set_mesh(mesh_of(AxisType.Explicit, x=4)):
        assert "help:" in str(
            refusal(lambda x: jax.sharding.reshard(x, P("x")), normal(6))
        )


def test_branches_of_different_dtypes():
    line = next_line()
    scale = lambda grads: jax.tree.map(lambda g: g * jnp.ones(2), grads)
    grads = {f"layer{i}": normal(2, dtype=jnp.bfloat16) for i in range(131)}
    text = str(
        refusal(lambda g: jax.lax.cond(g["layer0"][0] > 0, scale, double, g), grads)
    )
    assert "disagree on the dtype of 131 of 131 results" in text
    assert f"{__file__}:{line}: note: 131 went from bf16 to f32 here, in mul" in text
    assert "astype" in text


def test_a_carry_that_changes_its_dtype():
    def total(xs):
        return jax.lax.scan(lambda c, x: (c + x, None), jnp.bfloat16(0), xs)

    assert "before bf16, after f32" in str(refusal(total, normal(3)))


def test_adafactor_every_fourth_step_in_bf16():
    optimizer = optax.MultiSteps(optax.adafactor(5e-5), 4)
    w = normal(5, 18, dtype=jnp.bfloat16)
    same_as_jax(
        lambda w, state: optimizer.update(w, state, w), w, optimizer.init(w), limit=1e-2
    )


def test_a_barrier_of_mixed_dtypes():
    args = normal(4, dtype=jnp.bfloat16), normal(4), np.arange(4)
    same_as_jax(
        lambda *all: jax.lax.optimization_barrier(all),
        *args,
        mesh={"data": 2},
        batch_argnums=1,
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mesh": {"x": 2}, "rules": {"params.w": (None, None, "x")}}, "params.w"),
        ({"mesh": {"x": 2}, "rules": {"params.w": ("y",)}}, "'y'"),
        ({"mesh": {"x": 2}, "rules": {"params.w": ("x", "x")}}, "params.w"),
        ({"mesh": {"x": 2}, "rules": {"*.kernel": ("x",)}}, "*.kernel"),
        ({"mesh": {"x": 2}, "rules": {"params.w": "x"}}, "an entry for each dimension"),
        ({"mesh": {"x": 0}}, "expected a mesh"),
        ({"mesh": 4}, "expected a mesh"),
        ({"microbatches": 2}, "batch_argnums"),
        ({"microbatches": 0, "batch_argnums": 0}, "at least one microbatch"),
        ({"schedule": "fifo", "mesh": {"stage": 2}}, "1f1b"),
        ({"schedule": "gpipe", "mesh": {"data": 2}}, "no axis 'stage'"),
        ({"target": "tpu"}, "tpu"),
        ({"donate_argnums": 1}, "takes 1 arguments"),
        ({"static_argnums": 0}, "cannot be hashed"),
        ({"meshes": None}, "no option 'meshes'"),
        ({"backend": "gpu"}, "XLA's"),
        ({"in_shardings": (None, None)}, "no prefix"),
    ],
)
def test_bad_options(options, words):
    assert words in str(refusal(double, {"w": normal(4, 4)}, **options))


def test_a_leaf_that_is_no_array():
    assert "'params.name' is a str" in str(refusal(double, {"name": "x"}))


def test_the_users_own_exception_stands():
    with pytest.raises(ZeroDivisionError):
        weft.jit(lambda x: 1 // 0)(1.0)


def test_a_nan_is_found_at_its_line():
    def function(x):
        function.line = next_line()
        y = jnp.log(x)
        return y * 2

    assert refusal(function, -np.ones(2), check_finite=True).line == function.line


def test_a_refused_call_donates_nothing():
    state = weft.device_put({"w": normal(3, 3)})
    refusal(double, state, donate_argnums=0, mesh={"x": 2}, rules={"*": ("x",)})
    np.testing.assert_array_equal(state["w"], normal(3, 3))


def test_warnings_are_pythons():
    def total(xs):
        return jax.lax.scan(lambda c, x: (c + x, None), jnp.zeros(2, xs.dtype), xs)[0]

    with pytest.warns(weft.WeftWarning, match="16 bits") as caught:
        weft.jit(total)(jnp.ones((512, 2), jnp.bfloat16))
    assert caught[0].filename == __file__


def test_a_checkpoint_of_another_tree(tmp_path):
    weft.save(tmp_path, {"w": normal(2)})
    with pytest.raises(weft.Error, match="'w'.*3"):
        weft.restore(tmp_path, like={"w": normal(3)})
    with pytest.raises(weft.Error, match="missing"):
        weft.restore(tmp_path / "missing", like={"w": normal(2)})
