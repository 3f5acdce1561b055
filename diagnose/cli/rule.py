"""`diagnose rule`."""

from typing import Annotated

import typer


def rule(code: Annotated[str | None, typer.Argument(help="Leave it out to list every rule.")] = None) -> None:
    """Explain a rule."""
    from rich.console import Console

    from diagnose.engine.registry import load_probes
    from diagnose.engine.selection import all_rules, unknown_code

    probes = load_probes()
    rules = all_rules(probes)
    if code is None:
        width = max(map(len, rules))
        for each in rules.values():
            print(f"{each.code:{width}}  {each.summary}")
        return
    if code not in rules:
        raise unknown_code(code, probes)
    page = f"# {code}\n\n{rules[code].explanation.strip()}"
    console = Console()
    if console.is_terminal:
        from rich.markdown import Markdown  # Slow to import.

        console.print(Markdown(page), width=min(console.width, 100))
    else:
        print(page)
