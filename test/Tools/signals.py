"""signals.py FOLDER: whatever tells a run to stop, it ends in a checkpoint."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from metrics import read

folder = Path(sys.argv[1])
small = ["--layers=1", "--width=16", "--heads=2", "--seq=8", "--batch=4", "--sample=0"]


def start(name, *flags, launcher=(), stdout=subprocess.DEVNULL):
    files = [f"--checkpoint-dir={folder / name}", f"--metrics={folder / name}.jsonl"]
    command = [*launcher, "weft-train", *small, f"--cache={folder / 'cache'}", *files]
    return subprocess.Popen(
        [*command, *flags], stdout=stdout, stderr=subprocess.PIPE, text=True
    )


def steps_of(name):
    path = folder / f"{name}.jsonl"
    return path.read_text().count("grad_norm") if path.exists() else 0


def wait_for(run, condition):
    while not condition():
        assert run.poll() is None, run.communicate()[1]
        time.sleep(0.005)


def expect_saved(run, name):
    errors = run.communicate(timeout=60)[1]
    assert run.returncode == 1 and "stopped by a signal, and saved" in errors, errors
    assert (folder / name / f"step-{steps_of(name)}").is_dir()


endless = ["--steps=100000000", "--checkpoint-every=0"]
for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"):
    run = start(name, *endless)
    wait_for(run, lambda name=name: steps_of(name) > 0)
    run.send_signal(signal.Signals[name])
    expect_saved(run, name)

run = start("nohup", *endless, launcher=["nohup"])
wait_for(run, lambda: steps_of("nohup") > 0)
run.send_signal(signal.SIGHUP)
later = steps_of("nohup") + 200
wait_for(run, lambda: steps_of("nohup") > later)
run.terminate()
expect_saved(run, "nohup")

reader, writer = os.pipe()
os.close(reader)
expect_saved(start("pipe", *endless, stdout=writer), "pipe")

# Evaluating all of this would take minutes.
with open(folder / "large.bin", "wb") as large:
    large.truncate(1 << 28)
data = [f"--data={folder / 'large.bin'}", "--steps=4", "--eval-every=2"]
run = start("evaluating", *data)
wait_for(run, lambda: steps_of("evaluating") == 2)
time.sleep(0.5)
run.terminate()
expect_saved(run, "evaluating")
run = start("evaluating", *data, "--eval-batches=2")
assert (run.communicate()[1], run.returncode) == ("", 0)
rows = read(folder / "evaluating.jsonl")
assert [row["step"] for row in rows if "val_loss" in row] == [2, 4], rows
(folder / "large.bin").unlink()
