"""Takes a launcher's own options off the front of a command."""

from collections.abc import Collection, Sequence

from diagnose.jobs.launching.words import Word

Flags = dict[str, Word]  # By name, with underscores and no leading dashes.


def flag_name(word: Word) -> str:
    return word.text.partition("=")[0].lstrip("-").replace("-", "_")


def take_flags(words: Sequence[Word], switches: Collection[str], short: str = "") -> tuple[Flags, list[Word]]:
    """All but the `switches` take a value. The `short` ones may have it attached, as in `-n4`."""
    flags: Flags = {}
    rest = list(words)
    while rest and rest[0].text.startswith("-"):
        word = rest.pop(0)
        name = flag_name(word)
        if word.text == "--":
            break
        if word.text[2:] and word.text[1] in short:
            flags[word.text[1]] = word.part(2)
        elif "=" in word.text:
            flags[name] = word.part(word.text.index("=") + 1)
        elif name in switches or not rest or rest[0].text.startswith("--") or rest[0].text.endswith(".py"):
            flags[name] = Word.of("true")
        else:
            flags[name] = rest.pop(0)
    return flags, rest


def pick_flags(words: Sequence[Word], names: Collection[str], switches: Collection[str]) -> tuple[Flags, list[Word]]:
    """For a command that mixes its launcher's options, which have these names, with the job's."""
    flags: Flags = {}
    rest, others = list(words), []
    while rest:
        if rest[0].text.startswith("--") and flag_name(rest[0]) in names:
            count = 1 if "=" in rest[0].text or flag_name(rest[0]) in switches else 2
            flags |= take_flags(rest[:count], switches)[0]
            del rest[:count]
        else:
            others.append(rest.pop(0))
    return flags, others
