"""A seeded sweep over combinations of weft-train's features, at tiny sizes.

    python3 sweep.py SEED COUNT [--first N] [--bin build/bin] [--verbose]

Run it from the project's root. Each case draws a model, odd or even sizes, a
dtype, an optimizer and dropout, and trains for a few steps on one device. It
then trains with a drawn layout (mesh, padding, microbatches, schedule, remat,
sharded optimizer, checks, mpirun), and may resume from that run's checkpoint
with a second layout, or export it and read that back.
Every loss, gradient norm and validation loss must be the
one-device run's. A refusal holds only if the docs call for it. Case N of a
seed is always the same, so `--first N` with a count of 1 repeats it.

It exits with 0 if all cases hold, and prints the share that held last.
"""

import argparse
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter

MODELS = [
    "gpt-mini",
    "gpt2",
    "llama-mini",
    "t5-small",
    "gpt-neo-1.3b",
    "gpt-j-6b",
    "maxtext-52b",
]
SIZES = ["layers", "width", "heads", "kv-heads", "mlp", "vocab"]
STEPS = 6
# Relative differences allowed in a loss, and in a gradient norm.
TOLERANCE = {
    "f64": (1e-6, 1e-5),
    "f32": (1e-4, 2e-3),
    "f16": (1e-2, 1e-1),
    "bf16": (3e-2, 2e-1),
}


def draw_model(r):
    """The flags that decide the result, and the sizes that a mesh splits."""
    name = r.choice(MODELS)
    odd = r.random() < 0.6
    pick = lambda odds, evens: r.choice(odds if odd else evens)
    heads = pick([1, 2, 3, 5, 6], [4, 8])
    keys = heads
    if name == "llama-mini":
        keys = r.choice([k for k in range(1, heads + 1) if heads % k == 0])
    dtype = r.choice(["f32"] * 5 + ["f64"] * 3 + ["bf16", "f16"])
    optimizer = r.choice(["adamw", "adafactor", "sgd"])
    width = heads * pick([2, 6, 10], [4, 8])
    mlp = pick([1, 7, 13, 30], [16, 32])
    if optimizer == "adafactor" and r.random() < 0.5:
        # Adafactor factors only dimensions of 128 or more.
        width, mlp = heads * 2 * math.ceil(64 / heads), pick([129, 131], [128])
    flags = {
        "model": name,
        "layers": r.choice([1, 2, 2, 3, 4, 5]),
        "width": width,
        "heads": heads,
        "kv-heads": keys,
        "mlp": mlp,
        "vocab": pick([131, 257, 259], [128, 256]),
        "seq": pick([1, 2, 3, 5, 7, 13, 33], [16, 32]),
        "batch": pick([1, 2, 3, 5, 7], [8, 16]),
        "dtype": dtype,
        "optimizer": optimizer,
        "dropout": r.choice([0, 0, 0.1, 0.3]),
        "update-every": r.choice([1, 1, 1, 2, 3]),
        "lr": 0.1 if optimizer == "sgd" else 0.01,
        "warmup": r.choice([0, 2]),
        "seed": r.randrange(1000),
        "steps": STEPS,
        "sample": 0,
    }
    if name == "t5-small":
        flags["seq"] = max(flags["seq"], 3)
    if dtype == "f64":
        flags["param-dtype"] = "f64"
    elif dtype == "bf16" and r.random() < 0.3:
        flags["param-dtype"] = "bf16"
    if name == "gpt-neo-1.3b" and r.random() < 0.2:
        flags["seq"], flags["batch"] = pick([259], [272]), pick([2], [4])
        flags["layers"] = 2  # The second has a window of 256.
    if r.random() < 0.3:
        flags["eval-every"], flags["sample"] = 3, 6
    elif odd and name != "t5-small" and r.random() < 0.2:
        flags["vocab"] = r.choice([2, 3, 7])
    return flags, odd


def draw_layout(r, model, odd, can_use_mpi):
    """Flags that must not change the result, and a number of processes."""
    # More stages than layers and more microbatches than examples are allowed.
    spare = 3 if r.random() < 0.25 else 0
    while True:
        axes = r.sample(
            ["data", "fsdp", "tensor", "seq", "stage"], r.choice([1, 2, 2, 3, 3, 4])
        )
        mesh = {a: r.choice([1, 2, 2, 3, 4, 5] if odd else [2, 2, 4]) for a in axes}
        if "stage" in mesh:
            mesh["stage"] = r.choice([2, 2, 3, 4])
        devices = math.prod(mesh.values())
        if 1 < devices <= 24 and mesh.get("stage", 1) <= model["layers"] + spare:
            break
    flags = {
        "mesh": ",".join(f"{a}={n}" for a, n in mesh.items()),
        "microbatches": min(r.choice([1, 1, 2, 3, 4, 5]), model["batch"] + spare),
        "remat": r.choice(["none", "full"]),
    }
    if odd or r.random() < 0.7:
        flags["uneven"] = "pad"
    if "stage" in mesh:
        flags["schedule"] = r.choice(["1f1b", "gpipe", "interleaved"])
        if flags["schedule"] == "interleaved":
            flags["chunks"] = r.randint(
                1, min(model["layers"] // mesh["stage"] + spare, 3)
            )
    if ("data" in mesh or "seq" in mesh) and r.random() < 0.4:
        flags["shard-optimizer"] = "true"
    if "tensor" in mesh and model["dtype"] in ("bf16", "f16") and r.random() < 0.5:
        flags["round-partial-sums"] = "true"
    for watcher in ("verify", "check-finite"):
        if r.random() < 0.15:
            flags[watcher] = "true"
    processes = 1
    if r.random() < 0.15:
        processes = r.choice([n for n in (2, 3, 4, 5) if devices % n == 0])
    return flags, processes if can_use_mpi else 1


def train(options, flags, processes, folder):
    """Returns the command, its exit status or "hang", stderr and metrics."""
    command = [os.path.join(options.bin, "weft-train")]
    command += [f"--{key}={value}" for key, value in flags.items()]
    if processes > 1:
        command = ["mpirun", "--oversubscribe", "-n", str(processes)] + command
    metrics = os.path.join(folder, "metrics.jsonl")
    environment = dict(
        os.environ,
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_btl="self,vader",
        OMPI_MCA_mpi_yield_when_idle="1",
    )
    if processes > 1:
        # Open MPI does not free all that it allocates.
        environment["LSAN_OPTIONS"] = "detect_leaks=0"
    child = subprocess.Popen(
        command + ["--metrics=" + metrics],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    try:
        errors, status = child.communicate(timeout=options.timeout)[1], child.returncode
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGTERM if processes > 1 else signal.SIGKILL)
        errors, status = child.communicate()[1], "hang"
    values = {}
    if os.path.exists(metrics):
        with open(metrics) as lines:
            for row in map(json.loads, lines):
                for key in ("loss", "grad_norm", "val_loss"):
                    if key in row:
                        values[row["step"], key] = row[key]
        os.remove(metrics)
    return " ".join(command), status, errors.strip(), values


def judge(run, flags, expected, after=0):
    """Returns a verdict, and what to print if it is a fault."""
    command, status, errors, values = run
    if status == "hang":
        return "HANG", command
    if status == 1 and not values and "at step" not in errors:
        if "cannot split a dimension" in errors and "uneven" not in flags:
            return "rightly refused", ""
        return "REFUSED", f"{command}\n{errors[:600]}"
    if status == 1:
        return "FAILED AFTER LAUNCH", f"{command}\n{errors[:600]}"
    if status != 0:
        return "CRASH", f"{command}\nexit {status}: {errors[:600]}"
    for (step, key), want in sorted((expected or {}).items()):
        got = values.get((step, key))
        allowed = TOLERANCE[flags["dtype"]][key == "grad_norm"]
        if (
            key == "grad_norm"
            and "16" in flags["dtype"]
            and step > flags["update-every"]
        ):
            continue  # After an update, rounding alone can move it by a half.
        if step > after and (
            got is None or want is None or abs(got - want) > allowed * abs(want) + 1e-9
        ):
            return (
                "MISMATCH",
                f"{command}\nstep {step} {key}: {got}, on one device {want}",
            )
    return "matched", ""


def run_case(options, number, folder, features):
    r = random.Random(f"{options.seed}/{number}")
    model, odd = draw_model(r)
    layouts = [
        draw_layout(r, model, odd, shutil.which("mpirun"))
        for _ in range(2 if r.random() < 0.3 else 1)
    ]
    model["threads"] = 1 + number % 3
    resumes_after = r.choice([2, 4])
    if "eval-every" in model:
        # An evaluation reads a tenth of the data, so keep that short.
        model["data"] = os.path.join(folder, "text.txt")
        with open(model["data"], "w") as text:
            count = max(12 * model["batch"] * model["seq"], 600) + r.randrange(50)
            text.write("".join(r.choices("abc defg\n", k=count)))

    plain = {**model, "microbatches": 1, "remat": "none"}
    exports = model["model"] != "maxtext-52b" and r.random() < 0.3
    if exports:
        plain["export"] = os.path.join(folder, "plain")
    reference = train(options, plain, 1, folder)
    verdict, detail = judge(reference, plain, None)
    if verdict != "matched":
        return verdict, "on one device: " + detail

    checkpoints = os.path.join(folder, "checkpoints")
    keeping = (
        {}
        if len(layouts) == 1
        else {"checkpoint-dir": checkpoints, "checkpoint-every": 2}
    )
    for turn, (layout, processes) in enumerate(layouts):
        for step in range(resumes_after + 1, STEPS + 1) if turn else []:
            shutil.rmtree(f"{checkpoints}/step-{step}", ignore_errors=True)
        flags = {**model, **layout, **keeping}
        if exports:
            flags["export"] = os.path.join(folder, "sharded")
        if r.random() < 0.3:
            flags["report"] = os.path.join(folder, "plan." + r.choice(["html", "json"]))
            flags["profile"] = os.path.join(folder, "profile.json")
        run = train(options, flags, processes, folder)
        verdict, detail = judge(run, flags, reference[3], turn * resumes_after)
        if turn and verdict == "matched" and (1, "loss") in run[3]:
            verdict, detail = "MISMATCH", run[0] + "\nit started over"
        if exports and verdict == "matched":
            # The export, read on this layout, must score as the plain one does.
            again = {k: v for k, v in model.items() if k not in SIZES}
            again.update(steps=1, sample=0, seed=model["seed"] + 1, data="synthetic")
            again.pop("eval-every", None)
            wanted = train(
                options,
                {**again, "microbatches": 1, "init-from": plain["export"]},
                1,
                folder,
            )
            again.update(layout, **{"init-from": flags["export"]})
            verdict, detail = judge(wanted, again, None)
            if "16" in model["dtype"]:
                wanted[3].pop((1, "grad_norm"), None)  # These weights had updates.
            if verdict == "matched":
                verdict, detail = judge(
                    train(options, again, processes, folder), again, wanted[3]
                )
            detail = f"after {run[0]}\n{detail}"
        if options.verbose:
            print(f"case {number}: {verdict}: {run[0]}", flush=True)
        if verdict != "matched":
            return verdict, ("resuming: " if turn else "") + detail
        features.update(
            [axis.split("=")[0] for axis in layout["mesh"].split(",")]
            + [k for k in ("verify", "check-finite") if k in layout]
            + ["mpirun"] * (processes > 1)
            + ["resume"] * turn
            + ["export"] * exports
        )
    return "matched", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--bin", default="build/bin")
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    verdicts, features = Counter(), Counter()
    for number in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory(prefix="weft-sweep-") as folder:
            verdict, detail = run_case(options, number, folder, features)
        verdicts[verdict] += 1
        if verdict.isupper():
            print(f"case {number}: {verdict}: {detail}\n", flush=True)
    held = sum(n for verdict, n in verdicts.items() if not verdict.isupper())
    print(
        "matching runs with:",
        ", ".join(f"{k} {n}" for k, n in sorted(features.items())),
    )
    print("cases:", ", ".join(f"{k} {n}" for k, n in sorted(verdicts.items())))
    print(
        f"{held} of {options.count} cases held: {100 * held / max(options.count, 1):.1f}%"
    )
    return 0 if held == options.count else 1


if __name__ == "__main__":
    sys.exit(main())
