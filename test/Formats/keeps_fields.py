"""Fails unless the second JSON file has every field of the first, with its type."""

import json
import sys


def check(old, new, path):
    numbers = (int, float)
    same = type(old) is type(new) or (type(old) in numbers and type(new) in numbers)
    assert same, f"{path} has changed its type"
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{path}.{key} is gone"
            check(value, new[key], f"{path}.{key}")
    elif isinstance(old, list) and old:
        check(old[0], new[0], f"{path}[0]")


with open(sys.argv[1]) as first, open(sys.argv[2]) as second:
    check(json.load(first), json.load(second), "report")
