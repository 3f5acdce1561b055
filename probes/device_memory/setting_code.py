"""Finds and edits the statement that sets one of the allocator's environment variables."""

import ast
from dataclasses import dataclass

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.memory.device.trace import Setting

from ..source_code import string_literals


@dataclass(frozen=True)
class SettingCode:
    editor: Editor
    statement: ast.stmt
    name: ast.Constant
    value: ast.expr

    def with_value(self, value: float) -> list[Edit]:
        return self.editor.replace(self.value, self.editor.quote(f"{value:g}", self.value))

    def removed(self) -> list[Edit]:
        return self.editor.remove_statement(self.statement)

    def followed_by(self, name: str, value: float) -> list[Edit]:
        """The same statement once more, for another variable."""
        program, quote = self.editor.program, self.editor.quote
        text = program.text(self.statement).replace(program.text(self.value), quote(f"{value:g}", self.value))
        return self.editor.insert_after(self.statement, text.replace(program.text(self.name), quote(name, self.name)))


def setting_code(program: Program, setting: Setting | None) -> SettingCode | None:
    """For `os.environ[name] = value`, and for a call with those two arguments."""
    if setting is None:
        return None
    for name in string_literals(program, setting.name):
        if program.site(statement := program.statement(name)) == setting.site:
            holder = program.parent(name)
            if isinstance(holder, ast.Subscript) and isinstance(statement, ast.Assign):
                return SettingCode(Editor(program), statement, name, statement.value)
            if isinstance(holder, ast.Call) and len(holder.args) == 2:
                return SettingCode(Editor(program), statement, name, holder.args[1])
    return None


def environment_note(setting: Setting) -> str:
    return "" if setting.site else " It is set in the environment of this check."
