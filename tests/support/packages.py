"""Installs a module with entry points, as a package of someone else's would be."""

import re
import tomllib
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/extending.md"


def install(site, module, source, entry_points):
    metadata = site / f"{module}-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
    sections = (
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in entry_points.items()
    )
    (metadata / "entry_points.txt").write_text("".join(sections))
    (site / f"{module}.py").write_text(source)


def install_example(site, heading):
    """The code under one heading of the manual. Gives its module's file."""
    section = MANUAL.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", section, re.M | re.S))
    entry_points = tomllib.loads(blocks["toml"])["project"]["entry-points"]
    (module,) = {target.partition(":")[0] for entries in entry_points.values() for target in entries.values()}
    install(site, module, blocks["python"], entry_points)
    return site / f"{module}.py"
