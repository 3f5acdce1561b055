"""The small functions that a fix adds to the user's file. They need `datasets`, and nothing of ours."""

import ast
from collections.abc import Iterable

from diagnose.fixes.editor import Editor
from diagnose.jobs.libraries import installed
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.system.interpreter import cached_for_each

# Their imports are local, since jobs often have a variable or an import of their own called `datasets` or `Dataset`.
_FUNCTIONS = {
    "on_disk": '''
def on_disk(rows):
    """Write the rows to a memory-mapped table, which is removed when the job ends."""
    import atexit
    import tempfile

    from datasets import Dataset

    folder = tempfile.TemporaryDirectory(prefix="rows-", dir=".")
    atexit.register(folder.cleanup)
    return Dataset.from_generator(lambda: rows, cache_dir=folder.name, fingerprint="rows")
''',
    "json_items": '''
def json_items(file):
    """Yield the items of a JSON array without reading it whole."""
    import json
    import re

    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"[\\s,]*").match
    text, start = file.read(4096).lstrip("\\ufeff \\t\\r\\n"), 1
    if not text.startswith("["):
        raise ValueError("The file does not hold a JSON array.")
    while True:
        more = file.read(2**16)
        text, start = text[start:] + more, 0
        try:
            while not text.startswith("]", start := gap(text, start).end()):
                item, end = decode(text, start)
                if more and not text[end:end + 64].lstrip().startswith((",", "]")):
                    break
                yield item
                start = end
            else:
                return
        except ValueError:
            if not more:
                raise
''',
    "columns_of": '''
def columns_of(table):
    """Like a tokenizer's result, but each row is read from disk when it is wanted."""
    from transformers import BatchEncoding

    return BatchEncoding({name: table[name] for name in table.column_names})
''',
    "TokenFile": '''
class TokenFile:
    """A text's token ids, without special tokens, as one long list in a temporary memory-mapped file."""

    def __init__(self, tokenizer, lines):
        import itertools
        import tempfile

        import numpy

        lines = iter(lines)
        with tempfile.TemporaryFile(dir=".") as file:
            while batch := list(itertools.islice(lines, 1000)):
                numpy.array(tokenizer.encode("".join(batch), add_special_tokens=False), "int64").tofile(file)
            self.ids = numpy.memmap(file, "int64", "r+")

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, key):
        return self.ids[key].tolist()

    def tensor(self):
        import torch

        return torch.from_numpy(self.ids)
''',
    "lines_of": '''
def lines_of(path, loaded={}):
    """The lines of a file, memory-mapped. Each file is opened once."""
    from datasets import load_dataset

    if path not in loaded:
        loaded[path] = load_dataset("text", data_files=str(path), split="train", keep_linebreaks=True)["text"]
    return loaded[path]
''',
    "line_by_line": '''
def line_by_line(tokenizer, file_path, block_size):
    """One example for each line that is not blank, tokenized in batches and memory-mapped."""
    from datasets import load_dataset

    def encode(rows):
        lines = [line for text in rows["text"] for line in text.splitlines() if line.strip()]
        return {"input_ids": tokenizer(lines, truncation=True, max_length=block_size)["input_ids"] if lines else []}

    text = load_dataset("text", data_files=str(file_path), split="train")
    return text.map(encode, batched=True, remove_columns="text")
''',
    "text_blocks": '''
def text_blocks(tokenizer, file_path, block_size, **_):
    """The file's tokens in blocks of equal length, tokenized in batches and memory-mapped."""
    from datasets import load_dataset

    def encode(rows):
        ids = tokenizer("".join(rows["text"]), add_special_tokens=False)["input_ids"]
        return {"input_ids": [ids[end - block_size : end] for end in range(block_size, len(ids) + 1, block_size)]}

    text = load_dataset("text", data_files=str(file_path), split="train", keep_linebreaks=True)
    return text.map(encode, batched=True, remove_columns="text")
''',
}
# Before datasets 4, a column is a list in RAM, and `from_generator` insists on pickling its generator.
_BEFORE_DATASETS_4 = {
    "on_disk": '''
def on_disk(rows):
    """Write the rows to a memory-mapped table, which is removed when the job ends."""
    import atexit
    import tempfile

    from datasets import Dataset
    from datasets.arrow_writer import ArrowWriter

    folder = tempfile.TemporaryDirectory(prefix="rows-", dir=".")
    atexit.register(folder.cleanup)
    with ArrowWriter(path=f"{folder.name}/rows.arrow") as writer:
        for row in rows:
            writer.write(row)
        writer.finalize()
    return Dataset.from_file(f"{folder.name}/rows.arrow")
''',
    "LazyColumn": '''
class LazyColumn:
    """One column of a table, read from disk as it is wanted."""

    def __init__(self, table, name):
        self.table, self.name = table.select_columns(name), name

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        return self.table[index][self.name]

    def __iter__(self):
        return (row[self.name] for row in self.table)
''',
    "columns_of": _FUNCTIONS["columns_of"].replace("table[name]", "LazyColumn(table, name)"),
    "lines_of": _FUNCTIONS["lines_of"].replace("= load_", "= LazyColumn(load_").replace(')["text"]', '), "text")'),
}
# The eager classes of transformers 4: the function that replaces each, and whether its examples are the same.
EAGER_CLASSES = {"LineByLineTextDataset": ("line_by_line", True), "TextDataset": ("text_blocks", False)}
LAZY_TEXT = "Load the text with `datasets`, which tokenizes it in batches and keeps it on disk."


# Another check in this process may be for another interpreter, with another version.
_installed = cached_for_each(installed)


def _functions() -> dict[str, str]:
    is_old = _installed("datasets").startswith(("datasets 2.", "datasets 3."))
    return _FUNCTIONS | _BEFORE_DATASETS_4 if is_old else _FUNCTIONS


def source_of(name: str) -> str:
    return _functions()[name].strip()


def lazy_column(table: str, name: str) -> str:
    return f"LazyColumn({table}, {name})" if "LazyColumn" in _functions() else f"{table}[{name}]"


def with_functions(program: Program, edits: Iterable[Edit]) -> list[Edit]:
    """The edits, and in each file a definition of the functions that they call. Nothing if a name is taken."""
    edits, added = list(edits), []
    for file, source in program.job.sources.items():
        own = [edit for edit in edits if edit.file == file]
        called = [name for name in _functions() if any(f"{name}(" in each.text or name == each.text for each in own)]
        called += [
            name
            for name in _functions()
            if name not in called and any(f"{name}(" in source_of(each) for each in called)
        ]
        known = "".join([source.text, *(each.text for each in own)]).replace(source.newline, "\n")
        missing = [name for name in called if source_of(name) not in known]
        if not missing:
            continue
        if any(getattr(node, "name", getattr(node, "id", "")) in missing for node in ast.walk(source.tree)):
            return []
        first_use = min(each.start for each in own if any(name in each.text for name in missing))
        earlier = [each for each in source.tree.body if program.span(each)[1] < first_use]
        anchor = next((each for each in reversed(earlier) if isinstance(each, ast.Import | ast.ImportFrom)), None)
        text = "\n\n" + "\n\n\n".join(map(source_of, missing)) + "\n"
        definitions = Editor(program).insert_after(anchor, text) if anchor else []
        if not definitions:
            return []
        added += definitions
    return edits + added


def replace_eager_class(program: Program, alias: ast.alias) -> list[Edit]:
    editor, function = Editor(program), EAGER_CLASSES[alias.name][0]
    uses = program.uses(alias)
    if not uses or not all(isinstance(call := program.parent(use), ast.Call) and call.func is use for use in uses):
        return []
    statement = program.statement(alias)
    renamed = [edit for use in uses for edit in editor.replace(use, function)]
    if len(getattr(statement, "names", ())) == 1:  # The definition can take the import's place.
        return renamed + editor.replace(statement, source_of(function)) if statement.col_offset == 0 else []
    defined = with_functions(program, renamed)
    return defined and editor.remove_alias(alias) + defined
