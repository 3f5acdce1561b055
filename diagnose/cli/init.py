"""`diagnose init`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from diagnose.records.errors import UsageError

SCHEMA_FILE = "diagnose.schema.json"


def _as_toml(text: str) -> str:
    """The starter has plain values one level deep, so its lines convert one by one and keep their comments."""

    def setting(found: re.Match[str]) -> str:
        is_bare = re.fullmatch(r"[\d.]+|true|false", found[3])
        return f"{found[1].strip() and '# '}{found[2]} = {found[3] if is_bare else json.dumps(found[3])}"

    text = re.sub(r"(?m)^(# )?(\w+):$", r"\1[\2]", text.replace("# yaml-language-server: $schema=", "#:schema "))
    return re.sub(r"(?m)^( *(?:# +)?)(\w+): (\S+)", setting, text)


def _starter(suffix: str) -> str:
    from importlib import resources

    text = resources.files("diagnose.inputs.dialects").joinpath("starter.yaml").read_text(encoding="utf-8")
    if suffix == ".json":
        import yaml

        return json.dumps({"$schema": f"./{SCHEMA_FILE}", **yaml.safe_load(text)}, indent=2) + "\n"
    return _as_toml(text) if suffix == ".toml" else text


def init(
    file: Annotated[Path, typer.Argument(help="A .yaml, .toml or .json file that does not exist yet.")] = Path(
        "job.yaml"
    ),
    schema: Annotated[bool, typer.Option("--schema", help="Only print the JSON Schema.")] = False,
) -> None:
    """Write a commented config to start from, and beside it the JSON Schema for editors."""
    from diagnose.inputs.dialects.schema import json_schema

    schema_text = json.dumps(json_schema(), indent=2) + "\n"
    if schema:
        print(schema_text, end="")
        return
    if file.suffix.lower() not in (".yaml", ".yml", ".toml", ".json") or file.name == SCHEMA_FILE:
        raise UsageError(f"{file} is no name for a config. Give one that ends in .yaml, .toml or .json.")
    written = {file: _starter(file.suffix.lower())}
    if not file.with_name(SCHEMA_FILE).exists():
        written[file.with_name(SCHEMA_FILE)] = schema_text
    for path, text in written.items():
        try:
            with open(path, "x", encoding="utf-8") as stream:
                stream.write(text)
        except FileExistsError:
            raise UsageError(f"{path} exists already. Give another name, as in `diagnose init other.yaml`.") from None
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}. Give another path.") from None
    print(f"Wrote {' and '.join(map(str, written))}. Edit the config, then give it to `diagnose check`.")
