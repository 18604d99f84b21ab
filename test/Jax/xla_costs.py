"""What a program that XLA has compiled sends and holds, counted as Weft counts."""

import math
import re
from typing import Any

# What a device of n sends in a ring, for a result of so many bytes.
SENT = {
    "all-reduce": lambda size, n: 2 * (size - size // n),
    "all-gather": lambda size, n: size - size // n,
    "reduce-scatter": lambda size, n: size * (n - 1),
    "all-to-all": lambda size, n: size - size // n,
    "collective-permute": lambda size, n: size,
}


def sizes_of(types: str) -> list[int]:
    return [
        int(bits or 8) // 8 * math.prod(int(size) for size in sizes.split(",") if size)
        for bits, sizes in re.findall(r"[a-z](\d*)\[([\d,]*)\]", types)
    ]


def group_size(line: str) -> int:
    if listed := re.search(r"replica_groups=\{\{([\d,]*)\}", line):
        return listed[1].count(",") + 1
    if counted := re.search(r"replica_groups=\[\d+,(\d+)\]", line):
        return int(counted[1])
    [(mesh, used)] = re.findall(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", line)
    sizes = dict(re.findall(r"'(\w+)'=(\d+)", mesh))
    axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", used)
    return math.prod(int(part or sizes[name]) for name, part in axes)


def bytes_sent(compiled: Any) -> int:
    pattern = r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}"
    found = re.findall(pattern, compiled.as_text(), re.MULTILINE | re.DOTALL)
    bodies = {name: body for _, name, body in found}

    def sent_by(name: str) -> int:
        total = 0
        for line in bodies[name].splitlines():
            if op := re.search(rf"= (.*?) ({'|'.join(SENT)})(-start)?\(", line):
                members = 2 if op[2] == "collective-permute" else group_size(line)
                total += sum(SENT[op[2]](size, members) for size in sizes_of(op[1]))
            rounds = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            for inner in re.findall(r"(?:body|calls|to_apply)=%([\w.-]+)", line):
                total += sent_by(inner) * (int(rounds[1]) if rounds else 1)
        return total

    return sent_by(next(name for entry, name, _ in found if entry))


def peak_bytes(compiled: Any) -> int:
    memory = compiled.memory_analysis()
    ports = memory.argument_size_in_bytes + memory.output_size_in_bytes
    return int(ports - memory.alias_size_in_bytes + memory.temp_size_in_bytes)
