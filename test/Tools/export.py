"""export.py FOLDER FAULTY_DISK: an export replaces an earlier one whole or not at all."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

folder, disk = Path(sys.argv[1]), sys.argv[2]
models = Path(__file__).parent.parent / "Models/transformers"
out = folder / "out"
flags = ["weft-train", f"--init-from={models / 'gpt2'}", "--steps=0", "--batch=1"]
flags += [f"--export={out}", f"--cache={folder / 'cache'}"]


def contents():
    return {p.name: p.read_bytes() for p in out.iterdir() if p.is_file()}


def export(**faults):
    environment = os.environ | faults | {"LD_PRELOAD": disk}
    done = subprocess.run(flags, env=environment, capture_output=True, check=False)
    return done.returncode


def reset():
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(models / "llama", out)
    (out / "notes.txt").write_text("mine")


reset()
old = contents()
assert export() == 0
new = contents()
assert sorted(new) == ["config.json", "model.safetensors", "notes.txt"]

for nfs, fault in itertools.product([{}, {"DISK_IS_NFS": "1"}], ["KILL", "FAIL"]):
    outcomes = set()
    for moment in itertools.count(1):
        reset()
        status = export(**nfs, **{f"DISK_{fault}_AT": str(moment)})
        found = contents()
        if status == 0:
            assert found == new
            # A failed exchange is not the last rename: the files are moved instead.
            if moment > 4:
                break
        elif found not in (old, new):
            # Only a kill between single moves leaves this, and no loader takes it.
            assert nfs and fault == "KILL", (moment, sorted(found))
            assert not {"model.safetensors", "model.safetensors.index.json"} & set(
                found
            )
            assert export(**nfs) == 0 and contents() == new
            outcomes.add("neither")
        else:
            assert found == old or fault == "KILL"
            outcomes.add("old" if found == old else "new")
    assert "old" in outcomes
    print(fault, nfs, moment, sorted(outcomes))
