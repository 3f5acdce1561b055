"""
The job needs a package that is not installed, although the rehearsal does without it.

## What is detected
bitsandbytes, flash attention, DeepSpeed, Liger or a tracker, where the target is this machine's own GPU. For another
machine the `setup` line only lists what has to be installed there.

## Why it hurts
The job stops at its start.

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule


def check(case: Case) -> Iterator[Problem]:
    for absent in case.evidence.absent_packages if case.target and case.target.is_here else ():
        yield Problem(
            f"{absent.setting} is not installed, and {absent.message} needs it.",
            absent.site,
            advice=f"Install {absent.setting}, or name the machine that you train on with --device.",
            subject=absent.setting,
        )


RULE = Rule("setup-missing-package", __doc__, check, lambda _: Effect(False, {}), is_about_machine=True)
