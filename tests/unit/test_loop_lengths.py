"""How many turns a loop has in the full run."""

import ast
import itertools
import sys
import textwrap
from types import SimpleNamespace

import pytest
from tqdm import tqdm

from diagnose.rehearsal.core.exits import NEVER, Exits
from diagnose.rehearsal.core.loops import length_of


class Rows:
    def __len__(self):
        return 1000

    def batches(self):
        yield from range(10)


def bar(items, **options):
    return tqdm(items, disable=True, **options)


@pytest.mark.parametrize(
    ("items", "length"),
    [
        (enumerate(range(0, 700, 35)), 20),
        (enumerate(zip(range(9), "abcdefg", strict=False)), 7),
        (zip(itertools.count(), range(9), itertools.cycle("ab")), 9),
        (bar(enumerate(range(9))), 9),
        (enumerate(bar(zip(range(9), range(12), strict=False))), 9),
        (enumerate(bar((each for each in range(9)), total=9)), 9),
        (map(str, reversed(range(9))), 9),
        (itertools.count(), None),
        (zip(range(9), (each for each in range(3)), strict=False), None),
        (enumerate(Rows().batches()), None),
    ],
)
def test_the_length_shows_through_wrappers(items, length):
    assert length_of(items) == length


class Stopper:
    stop = False

    def __call__(self):
        pass


def turns_left(body):
    """After five of a thousand turns."""
    module = ast.parse(f"for step in turns():\n{textwrap.indent(body, '    ')}")
    exits = Exits(module.body[0], module)

    def turns():
        for step in range(5):
            yield step
            exits.look(sys._getframe(1))

    args = SimpleNamespace(dry_run=False, most=100, none=None, off=-1)
    names = {"turns": turns, "args": args, "options": {"quick": False}, "stopper": Stopper(), "seen": [], "bad": 0}
    exec(compile("import math\n" + ast.unparse(module), "loop", "exec"), names)
    return exits.turns_left


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("if args.dry_run: break", NEVER),
        ("str(args)\nif options['quick'] and step > 2: break", NEVER),
        ("if args.none is not None and step >= args.none: break", NEVER),
        ("if args.off > 0:\n    if step >= args.off: break", NEVER),
        ("if not args.dry_run: pass\nelse: break", NEVER),
        ("if not math.isfinite(step / 2): break", NEVER),
        ("if step >= args.most: break", 96),
        ("if args.dry_run or (args.most and step + 1 == args.most): break", 95),
        ("bad += 2\nif 50 < bad: break", 20),
        ("bad = bad + 1 if step > 9 else 0\nif bad > 3: break", None),
        ("stopper()\nif stopper.stop: break", None),
        ("if step > 9: options['quick'] = True\nif options['quick']: break", None),
        ("seen.append(1)\nif len(seen) > 50: break", None),
        ("if args.dry_run: break\nif 1 / (step + 1) < 0.01: break", None),
        ("if step < 50: continue\nbreak", None),
    ],
)
def test_an_exit_is_judged_by_what_its_condition_reads(body, left):
    assert turns_left(body) == left
