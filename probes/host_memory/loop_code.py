"""Finds what a loop keeps, and edits it to keep less."""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.fixes.predictions import without_argmax
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.memory.host.keepers import Keeper, keepers_in, loop_at
from diagnose.memory.host.record import Repetition
from diagnose.probe import Candidate

from ..source_code import receiver

_SMALL = ("item", "float", "int", "len", "size", "argmax", "numel")
_KEEP_THE_STORAGE = ("cpu", "numpy", "detach", "to", "float")


class LoopCode:
    def __init__(self, program: Program, loop: Repetition) -> None:
        self._program, self._editor, self._loop = program, Editor(program), loop
        self.node = loop_at(program, loop.site) if loop.kind == "loop" else None
        found = keepers_in(self.node) if self.node else []
        large = [each for each in found if not any(last_name(node) in _SMALL for node in _calls(each.value))]
        self.keepers = sorted(large, key=lambda each: not re.search("loss|logit|out|hidden", ast.unparse(each.value)))

    def _losses(self) -> list[Keeper]:
        return [each for each in self.keepers if "loss" in ast.unparse(each.value).lower()]

    def _as_numbers(self) -> list[Edit]:
        """Small tensors that outlive their batch also pin the freed memory around them."""
        program, editor, edits = self._program, self._editor, list[Edit]()
        for keeper in self._losses():
            name = last_name(keeper.container)
            edits += editor.append(keeper.value, ".item()")
            for call in program.nodes(ast.Call):
                if program.qualified(call.func) == "torch.stack" and call.args and last_name(call.args[0]) == name:
                    edits += editor.rename_callee(call, "tensor")
        return edits

    def _without_gradients(self) -> list[Edit]:
        if (
            self.node is None
            or not self._loop.keeps_graph
            or any(last_name(c) == "backward" for c in _calls(self.node))
        ):
            return []
        no_grad, imports = self._editor.imported("torch", "no_grad", self.node)
        indented = self._editor.enclose(self.node, f"with {no_grad}():")
        return imports + indented if indented else []

    def _reduced(self) -> list[Edit]:
        program, loop = self._program, self.node
        logits = [_made_from(each.value) for each in self.keepers if "logit" in ast.unparse(each.value)]
        if loop is None or len(logits) != 1:
            return []
        later = [call for call in _calls(program.scope(loop)) if call.lineno > (loop.end_lineno or 0)]
        axes = [
            ast.unparse(each) for call in later if last_name(call) == "argmax" for each in (*call.args, *call.keywords)
        ]
        if not axes or not re.search(r"(^|=)(-1|2)$", axes[-1]):
            return []
        return together(self._editor.append(logits[0], ".argmax(-1)"), without_argmax(program, later))

    def _copied_slices(self) -> list[Edit]:
        sources = [_made_from(each.value) for each in self.keepers]
        slices = [each for each in sources if isinstance(self._program.resolve(each), ast.Subscript)]
        return [edit for each in slices for edit in self._editor.append(each, ".clone()")]

    def candidates(self) -> Iterator[Candidate]:
        no_grad = self._without_gradients()
        lead = "Run the loop without gradients, and keep" if no_grad else "Keep"
        detached = [edit for each in self._losses() for edit in self._editor.append(each.value, ".detach()")]
        for summary, edits in (
            (f"{lead} each loss as a number.", self._as_numbers()),
            (f"{lead} only the arg max of the logits.", self._reduced()),
            (f"{lead} a copy of each slice, and not the whole tensor behind it.", self._copied_slices()),
            ("Keep each loss without its graph.", [] if no_grad else detached),
        ):
            if edits:
                yield Candidate(summary, no_grad + edits, safe=True)
        yield Candidate("Run the loop without gradients.", no_grad, safe=True)


def _calls(node: ast.AST) -> list[ast.Call]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Call)]


def _made_from(value: ast.expr) -> ast.expr:
    """`a` for `a.detach().cpu().numpy()`."""
    while inner := receiver(value, *_KEEP_THE_STORAGE):
        value = inner
    return value
