"""Under mpirun, and on simulated GPUs. Both must be set up before a process starts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from models import Gpt, tokens_of, training

HERE = Path(__file__).parent
MPIRUN = [
    "mpirun",
    "--allow-run-as-root",
    "--oversubscribe",
    "--bind-to",
    "none",
    "-n",
    "2",
]


@pytest.mark.skipif(not os.environ.get("WEFT_TEST_MPI"), reason="built without MPI")
def test_a_killed_run_resumes_on_another_mesh(tmp_path):
    def run(mesh, last):
        command = [
            sys.executable,
            HERE / "resumable.py",
            tmp_path,
            json.dumps(mesh),
            str(last),
        ]
        done = subprocess.run(
            [*MPIRUN, *command],
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert (done.returncode == 0) == (last < 0), done.stderr
        return dict(
            line.split() for line in done.stdout.splitlines() if line[:1].isdigit()
        )

    before, after = run({"data": 2}, 5), run({"stage": 2, "data": 2}, -1)
    assert (list(before)[:5], list(after)) == (list("01234"), list("4567"))
    train_step, state = training(Gpt, layers=2)
    step = jax.jit(train_step)
    for number in range(8):
        state, loss = step(state, tokens_of(number))
        found = [
            float(each[str(number)]) for each in (before, after) if str(number) in each
        ]
        np.testing.assert_allclose(found, loss, 0, 1e-5)


ON_GPUS = """
import jax, jax.numpy as jnp, weft
from oracle import same_as_jax
from test_attention import FUSED, is_fused, operands, with_gradient

for name in ("grouped", "mask"):
    args = operands(jnp.bfloat16)
    step = same_as_jax(with_gradient(FUSED[name]), *args, limit=3e-2, target="cuda",
                       mesh={"tensor": 2}, rules={"q": (None, None, "tensor")})
    assert is_fused(step, *args)
count = weft.jit(lambda x: x + 1, target="cuda", donate_argnums=0)
assert weft.jit(jnp.negative)(count(count(jnp.zeros(2)))).tolist() == [-2, -2]
"""


@pytest.mark.skipif(
    not os.environ.get("WEFT_TEST_SIMULATOR"), reason="built without CUDA"
)
def test_on_simulated_gpus():
    simulated = os.environ | {"LD_LIBRARY_PATH": os.environ["WEFT_TEST_SIMULATOR"]}
    subprocess.run(
        [sys.executable, "-B", "-c", ON_GPUS], cwd=HERE, env=simulated, check=True
    )
