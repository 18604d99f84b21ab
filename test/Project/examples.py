"""examples.py OPS.md PASSES.md: every op's example parses, and every pass's is true."""

import re
import subprocess
import sys
from pathlib import Path

# The values that an op's example may use.
VALUES = {
    "tensor<4xf32>": ["x", "y"],
    "tensor<2x4xf32>": ["m"],
    "tensor<f32>": ["s"],
    "tensor<4xi32>": ["n"],
    "tensor<i32>": ["i"],
    "tensor<4xi1>": ["p"],
    "tensor<i1>": ["go"],
    "tensor<4xui64>": ["key"],
    "tensor<1x4x2x8xf32>": ["q", "k", "dout"],
    "tensor<1x4x2xf32>": ["lse", "delta"],
}


def sections(path, heading):
    """The name and the blocks of code under each heading."""
    parts = re.split(heading, Path(path).read_text(), flags=re.MULTILINE)
    assert len(parts) > 1, path
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        yield name, re.findall(r"```(mlir|text)\n(.*?)```", text, re.DOTALL)


def weft_opt(text, *flags):
    command = ["weft-opt", "--mlir-print-local-scope", *flags]
    return subprocess.run(
        command, input=text, capture_output=True, text=True, check=False
    )


def squeeze(text):
    return "".join(text.split())


arguments = ", ".join(f"%{v}: {kind}" for kind, names in VALUES.items() for v in names)
for op, blocks in sections(sys.argv[1], r"^### `(weft\.\w+)`"):
    assert len(blocks) == 1 and op in blocks[0][1], f"{op} needs one example"
    done = weft_opt(
        "module attributes {weft.mesh = #weft.mesh<stage=2, x=2>} {\n"
        f"func.func @main({arguments}) attributes {{weft.stage = 0}} {{\n"
        f"{blocks[0][1]} return }} }}"
    )
    assert done.returncode == 0, f"{op}: {done.stderr}"

for flag, blocks in sections(sys.argv[2], r"^### `-(weft-[a-z-]+)`"):
    assert len(blocks) == 2, f"{flag} needs a program and its result"
    (_, before), (kind, after) = blocks
    done = weft_opt(before, f"--{flag}")
    found = done.stdout if kind == "mlir" else done.stderr
    pattern = ".*".join(map(re.escape, squeeze(after).split("...")))
    assert re.search(pattern, squeeze(found)), f"{flag}: {done.stdout}{done.stderr}"
    assert squeeze(before) != squeeze(after), flag
