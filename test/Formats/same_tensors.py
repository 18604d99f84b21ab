"""Usage: same_tensors.py EXPECTED FOUND TOLERANCE, for two safetensors files.

Integers must be equal. The tolerance of floats is relative to each tensor's largest.
"""

import json
import pathlib
import struct
import sys


def decode(dtype, data):
    if dtype == "BF16":
        data = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2))
    code = {"BF16": "f", "F32": "f", "I32": "i"}[dtype]
    return struct.unpack(f"<{len(data) // 4}{code}", data)


def read(path):
    data = pathlib.Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: (
            (entry["dtype"], entry["shape"]),
            decode(entry["dtype"], data[start:][slice(*entry["data_offsets"])]),
        )
        for name, entry in json.loads(data[8:start]).items()
    }


expected, found = read(sys.argv[1]), read(sys.argv[2])
assert expected.keys() == found.keys(), f"found the tensors {list(found)}"
for name, (kind, values) in expected.items():
    assert found[name][0] == kind, f"{name} is {found[name][0]}, not {kind}"
    allowed = 0 if kind[0] == "I32" else float(sys.argv[3]) * max(map(abs, values))
    for i, (a, b) in enumerate(zip(values, found[name][1], strict=True)):
        assert abs(a - b) <= allowed, f"element {i} of {name} is {b}, not {a}"
