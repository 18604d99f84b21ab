"""tokenize_text.py MODEL TEXT TOKENS.npy: turns a text file into a token file."""

import sys
from pathlib import Path

import numpy
from transformers import AutoTokenizer

model, text, tokens = sys.argv[1:]
ids = AutoTokenizer.from_pretrained(model).encode(Path(text).read_text())
numpy.save(tokens, numpy.array(ids, dtype=numpy.int32))
