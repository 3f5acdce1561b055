"""Finds where a rehearsed Trainer was set up in the source, and edits that."""

import ast
from collections.abc import Mapping

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.argument_files import training_section
from diagnose.jobs.config_file import ConfigFile
from diagnose.jobs.origins import InCommand, Origin, Origins, is_written
from diagnose.jobs.program import Program, last_name
from diagnose.jobs.source import Edit
from diagnose.records.evidence import Site, TrainerSetup

_TOKENIZING = ("truncation", "add_special_tokens", "return_tensors")
_POSITIONS = {"model": 0, "args": 1, "data_collator": 2, "train_dataset": 3, "eval_dataset": 4, "processing_class": 5}


class TrainerCode:
    def __init__(self, program: Program, setup: TrainerSetup) -> None:
        self.program = program
        self.editor = Editor(program)
        self.setup = setup
        self.call = program.construction(setup.built)
        self.arguments_call = program.construction(setup.arguments_built) or self._converted_arguments()

    def _converted_arguments(self) -> ast.Call | None:
        """TRL rebuilds plain TrainingArguments as its own config class."""
        given = self.given("args")
        call = self.program.resolve(given) if given else None
        return call if isinstance(call, ast.Call) and self.program.callee(call).endswith("TrainingArguments") else None

    def given(self, name: str) -> ast.expr | None:
        """The expression passed to the Trainer under this name."""
        return self.program.argument(self.call, name, _POSITIONS.get(name))

    def given_site(self, name: str) -> Site | None:
        node = self.given(name)
        return self.program.site(self.program.resolve(node)) if node else self.setup.built.site

    def _spelling(self, name: str) -> str:
        return self.setup.spellings.get(name, name)

    def setting(self, name: str) -> ast.expr | None:
        """The expression that sets a training argument."""
        name = self._spelling(name)
        if self.arguments_call:
            return self.program.argument(self.arguments_call, name)
        return self.program.option_default(name)

    def _origin(self, name: str) -> Origin | None:
        """Where an option, a file or the command line gives a training argument."""
        program, name = self.program, self._spelling(name)
        calls = [self.arguments_call] if self.arguments_call else program.calls_at(self.setup.arguments_built.site)
        found = next(filter(None, (Origins(program).of_keyword(call, name) for call in calls)), None)
        is_parsed = self.arguments_call is None and program.on_command_line(name)
        return found or (InCommand(program.job.command, name) if program.job.command and is_parsed else None)

    def is_given(self, name: str) -> bool:
        in_file = self._comes_from_file(name) and site_in_file(self.program, name)
        elsewhere = in_file or is_written(self._origin(name))
        return bool(self.setting(name) or self.program.on_command_line(name) or elsewhere)

    def setting_site(self, *names: str) -> Site | None:
        for origin in filter(is_written, map(self._origin, names)):
            if site := Origins(self.program).site(origin):
                return site
        for name in filter(self._comes_from_file, names):
            if site := site_in_file(self.program, name):
                return site
        node = next(filter(None, map(self.setting, names)), None)
        return self.program.site(node) if node else self.setup.arguments_built.site or self.setup.built.site

    def set(self, **values: object) -> list[Edit]:
        """Change training arguments where they come from: the source, a file or the command line."""
        values = {self._spelling(name): value for name, value in values.items()}
        command = self.program.job.command
        if command and self.arguments_call is None and any(map(self.program.on_command_line, values)):
            return command.set(values)  # HfArgumentParser takes any of them there.
        in_file = {name: value for name, value in values.items() if self._comes_from_file(name)}
        parts = [self._set(name, value) for name, value in values.items() if name not in in_file]
        return together(*parts, *([set_in_file(self.program, in_file)] if in_file else []))

    def _comes_from_file(self, name: str) -> bool:
        """Whether the argument file gives this argument, or would if it had the key."""
        program, call = self.program, self.arguments_call
        if program.job.argument_file is None or program.on_command_line(name):
            return False
        if isinstance(self._origin(name), InCommand):
            return False
        if call is None:
            return True
        given = program.argument(call, name)
        if given is None:
            return any(each.arg is None and not program.entries(each.value) for each in call.keywords)
        return not isinstance(program.origin(given), ast.Constant) and site_in_file(program, name) is not None

    def _set(self, name: str, value: object) -> list[Edit]:
        if (command := self.program.job.command) and self.program.on_command_line(name):
            return command.set({name: value})
        if self.arguments_call:
            return self.editor.set_keyword(self.arguments_call, name, value)
        if origin := self._origin(name):
            return self.editor.set_origin(origin, value)
        if default := self.setting(name):
            return self.editor.replace(default, self.editor.literal(value, default))
        holder = self.given("args")
        if not isinstance(holder, ast.Name | ast.Attribute):
            return []
        assignment = f"{self.program.text(holder)}.{name} = {self.editor.literal(value, holder)}"
        return self.editor.insert_before(holder, assignment)

    def transform_data(self, method_call: str) -> list[list[Edit]]:
        """Ways to apply a `datasets` method to the data: once for all splits, or to each as it is passed."""
        given = [node for node in map(self.given, ("train_dataset", "eval_dataset")) if node]
        ways = [together(*(self.editor.append(node, method_call) for node in given))]
        roots = {self.program.definition(node.value if isinstance(node, ast.Subscript) else node) for node in given}
        if len(roots) == 1 and (root := roots.pop()) and self.program.assigned_value(root):
            name = last_name(root)
            ways.insert(0, self.editor.insert_after(root, f"{name} = {name}{method_call}"))
        return ways

    def use_collator(self, name: str, arguments: str | None) -> list[Edit]:
        """Switch to a collator from transformers. Without arguments it is a function."""
        if self.call is None:
            return []
        given = self.given("data_collator")
        target = self.program.resolve(given) if given else None
        target = target if isinstance(target, ast.Call) else given
        spelling, imports = self.editor.imported("transformers", name, target or self.call)
        text = spelling if arguments is None else f"{spelling}({arguments})"
        edits = (
            self.editor.replace(target, text) if target else self.editor.add_keyword(self.call, "data_collator", text)
        )
        return imports + edits


def argument_file(program: Program) -> tuple[ConfigFile, tuple[str, ...]] | None:
    """The file that the script reads its training arguments from, and the section that holds them."""
    file = program.job.configs.get(program.job.argument_file or "")
    return (file, training_section(file.values) or ()) if file else None


def site_in_file(program: Program, name: str) -> Site | None:
    found = argument_file(program)
    return found[0].site(*found[1], name) if found else None


def set_in_file(program: Program, values: Mapping[str, object]) -> list[Edit]:
    found = argument_file(program)
    return found[0].set(values, found[1]) if found else []


def tokenizer_name(program: Program, near: ast.AST | None) -> str | None:
    """A variable that holds the tokenizer at this point: one that is loaded as such, or else used as such."""
    if near is None:
        return None
    loaded = [
        last_name(node.targets[0])
        for node in program.nodes(ast.Assign)
        if isinstance(node.value, ast.Call) and "tokenizer" in program.text(node.value.func).lower()
        if last_name(node.value) == "from_pretrained" or last_name(node.value).endswith(("Tokenizer", "Fast"))
    ]
    used = [node.func for node in program.nodes(ast.Call) if any(each.arg in _TOKENIZING for each in node.keywords)]
    used += [node.value for node in program.nodes(ast.keyword) if node.arg in ("tokenizer", "processing_class")]
    names = (*loaded, "tokenizer", *(node.id for node in used if isinstance(node, ast.Name) and node.id.islower()))
    return next((name for name in names if program.bindings(name, near)), None)
