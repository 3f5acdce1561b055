"""Imports the training libraries once, then runs each request in a supervised child process."""

import gc
import os
import queue
import sys
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from diagnose.memory.host.imports import import_library
from diagnose.rehearsal.core import namespaces
from diagnose.rehearsal.protocol import Request, decode, encode
from diagnose.rehearsal.shortcuts import import_shortcuts
from diagnose.rehearsal.warming import warm_up
from diagnose.runner.branches import Branches
from diagnose.runner.caches import use_private_caches
from diagnose.runner.supervisor import Supervisor
from diagnose.system.scratch import remove_scratch

_ALWAYS = ("torch", "transformers.trainer", "transformers.trainer_seq2seq", "datasets")
# Slow to import, and with no effect on import that a job could want to configure first.
_IF_USED = {
    "trl": "trl.trainer.sft_trainer",
    "lightning": "lightning",
    "pytorch_lightning": "pytorch_lightning",
    "timm": "timm",
    "torchvision": "torchvision",
    "diffusers": "diffusers.pipelines.pipeline_utils",
    "sentence_transformers": "sentence_transformers",
    "sklearn.metrics": "sklearn.metrics",
    "sklearn.model_selection": "sklearn.model_selection",
    "evaluate": "sklearn.metrics",
    "sacrebleu": "sacrebleu",
}


def _preload(modules: Iterable[str]) -> None:
    for module in modules:
        # If the job needs what is missing or broken, its own import says so.
        with suppress(Exception):
            import_library(module)


def main() -> None:
    scratch = Path(sys.argv[1])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.dont_write_bytecode = True
    warnings.filterwarnings("ignore", message=".*use of fork.*")
    use_private_caches(scratch)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages make a twin's large logits twice as fast.
    supervisor = Supervisor(scratch, fork="--fork" in sys.argv)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def answer(libraries: tuple[str, ...], line: bytes) -> bytes:
        if supervisor.fork:
            _preload(libraries)
            namespaces.list_contents()
            gc.freeze()
            gc.enable()
        return b"\t".join(map(encode, supervisor.run([decode(Request, part) for part in line.split(b"\t")])))

    branches = Branches(answer, supervisor.shut_down)

    def listen() -> None:
        # Reads the descriptor itself: a buffered reader's lock would stay held in a forked child.
        pending = b""
        while chunk := os.read(0, 1 << 20):
            *complete, pending = (pending + chunk).split(b"\n")
            for line in complete:
                requests.put(line)
        branches.end_all()
        supervisor.shut_down()
        remove_scratch(scratch)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    if supervisor.fork:
        gc.disable()  # Collecting while millions of long-lived objects are made only costs time.
        with import_shortcuts():
            _preload(_ALWAYS)
        warm_up()
    while True:
        line = requests.get()
        imports = decode(Request, line.partition(b"\t")[0]).imports if supervisor.fork else []
        libraries = tuple(dict.fromkeys(module for name, module in _IF_USED.items() if name in imports))
        replies.write(branches.ask(libraries, line, [0, replies.fileno()]) if libraries else answer((), line))
        replies.write(b"\n")
        replies.flush()
