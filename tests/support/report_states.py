"""Hand-built results for the states that a report can be in, beyond one fault with one fix."""

from dataclasses import replace

from diagnose.profiling.recording import Recording, Row
from diagnose.profiling.result import as_result
from diagnose.profiling.summary import summarise
from diagnose.records.pictures import Frame, HostStack
from diagnose.records.sizes import GIB, MIB
from support.results import failures


def with_fix(**changes):
    """The job that overflows its device, with its fix in another state."""
    result = failures()["device"]
    (finding,) = result.findings
    finding.fix = replace(finding.fix, **changes)
    if finding.fix.status != "verified":
        result.fixed, finding.fix.before, finding.fix.after = None, {}, {}
    return result


def in_many_lines(file, cell=None):
    """RAM that is held by frames of very different widths."""
    result = failures()["host"]
    result.input, (finding,) = file, result.findings
    finding.file, finding.cell = file, cell
    outer = Frame(file, 1204, cell, "main(parser.parse_args())")
    result.pictures.host_stacks[:1] = [
        HostStack("data", [outer, Frame(file, line, cell, "rows = [tokenizer(line) for line in stream]")], size)
        for line, size in ((318, 12 * GIB), (127, 5 * GIB), (451, 2 * GIB + 768 * MIB), (999, 256 * MIB))
    ]
    return result


def crashed(steps=60, exit_status=-9):
    """Ten seconds of setup, a step each second, an evaluation after every twentieth, and an end near the limit."""
    rows = [Row(second, 0, "setup", {"host": {"setup": second * 200 * MIB}}) for second in range(1, 11)]
    for step in range(1, steps + 1):
        rows.append(Row(rows[-1].seconds + 1, step, "forward", {"host": {"backward": 3 * GIB}}, {"host": 2 * GIB}))
        if step % 20 == 0:
            size = 7900 * MIB if step == steps else 4 * GIB
            rows.append(Row(rows[-1].seconds + 10, step, "evaluation", {"host": {"evaluation": size}}))
    return as_result(summarise(Recording("train.py", 8 * GIB, rows=rows, ended=True, exit_status=exit_status)))
