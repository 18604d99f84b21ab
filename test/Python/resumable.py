"""A training loop for test_processes.py. Usage: FOLDER MESH STEP_TO_DIE_AT"""

import json
import os
import signal
import sys

import numpy as np
from models import Gpt, tokens_of, training

import weft

folder, mesh, last = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
train_step, state = training(Gpt, layers=2)
step = weft.jit(
    train_step, donate_argnums=0, mesh=mesh, batch_argnums=1, microbatches=2
)
first = max(weft.saved_steps(folder), default=0)
if first:
    state = weft.restore(folder, like=state)
for number in range(first, 8):
    rows = np.split(tokens_of(number), weft.process_count())[weft.process_index()]
    state, loss = step(state, step.from_local(1, rows))
    loss = float(loss)
    if weft.process_index() == 0:
        print(number, loss, flush=True)
    if number == last:
        os.kill(os.getpid(), signal.SIGKILL)
    if number % 2:
        weft.save(folder, state, step=number + 1)
