"""kill.py FOLDER: a run that is killed at random moments ends as an unbroken one does."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from metrics import compare, read

STEPS, KILLS = 100, 20
folder = Path(sys.argv[1])
chance = random.Random(0)


def start(name, mesh):
    flags = f"--layers=2 --width=64 --seq=16 --steps={STEPS} --dropout=0.1 --checkpoint-every=1"
    files = [f"--checkpoint-dir={folder / name}", f"--metrics={folder / name}.jsonl"]
    return subprocess.Popen(
        ["weft-train", *flags.split(), f"--mesh={mesh}", *files],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def steps_in(name, suffix=""):
    names = [
        path.name.removesuffix(suffix)
        for path in (folder / name).glob(f"step-*{suffix}")
    ]
    return [int(name[5:]) for name in names if name[5:].isdigit()]


def wait_for(run, condition):
    while not condition():
        assert run.poll() is None, run.communicate()[1]
        time.sleep(0.0002)


def interrupt(name, mesh, how, moment):
    """Returns whether a save was under way."""
    before = max(steps_in(name), default=0)
    run = start(name, mesh)
    if moment != "starting":
        wait_for(run, lambda: max(steps_in(name), default=0) > before)
    if moment == "saving":
        wait_for(run, lambda: max(steps_in(name, ".partial"), default=0) > before)
    else:
        time.sleep(chance.uniform(0, 0.4 if moment == "starting" else 0.004))
    run.send_signal(how)
    errors = run.communicate()[1]
    if how == signal.SIGKILL:
        assert run.returncode == -how and not errors, errors
    else:
        assert run.returncode == 1 and "stopped by a signal, and saved" in errors, (
            errors
        )
        assert max(steps_in(name)) == read(f"{folder / name}.jsonl")[-1]["step"]
    return max(steps_in(name, ".partial"), default=0) > max(steps_in(name), default=0)


def finish(name, mesh):
    run = start(name, mesh)
    assert (run.communicate()[1], run.returncode) == ("", 0)
    return read(f"{folder / name}.jsonl")


unbroken = finish("unbroken", "data=2,tensor=2")
for name, meshes, tolerance in (
    ("same", ["data=2,tensor=2"], 0),
    ("other", ["fsdp=4", "data=3", "tensor=2", ""], 1e-4),
):
    moments = [chance.choice(["starting", "training", "saving"]) for _ in range(KILLS)]
    torn = sum(
        interrupt(name, chance.choice(meshes), signal.SIGKILL, m) for m in moments
    )
    for how in (signal.SIGTERM, signal.SIGINT):
        interrupt(name, meshes[0], how, "training")
    worst = compare(unbroken, finish(name, meshes[0]), tolerance)
    assert torn > 0
    print(f"{name}: {KILLS} kills, {torn} during a save; differs by {worst}")
