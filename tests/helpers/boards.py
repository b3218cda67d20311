"""Lays out the model-written board trees of tests/data/boards."""

import json
import os
from pathlib import Path

from support import DATA, by_name, pyagent, write_tree

ON_BOARD = ("--root", "board", "-r", "none", "--no-symbols")


def lay_out(name, root="board"):
    """Returns the fixture. Its commands are put in ROOT/bin."""
    board = json.loads((DATA / "boards" / f"{name}.json").read_text())
    write_tree(root, board["files"])
    for link, target in board["links"].items():
        Path(root + link).parent.mkdir(parents=True, exist_ok=True)
        os.symlink(target, root + link)
    cases = "".join(
        f"{command.split()[1]}) cat <<'END'\n{text}END\n;;\n" for command, text in board.get("commands", {}).items()
    )
    write_tree(root, {"bin/vcgencmd": f'#!/bin/sh\ncase "$1" in\n{cases}esac\n'})
    os.chmod(f"{root}/bin/vcgencmd", 0o755)
    return board


def listing():
    return by_name(json.loads(pyagent("--root", "board", "--print", "counters", "--json").stdout))


def means(summary, names):
    return {name: by_name(summary["counters"])[name]["mean"] for name in names}


def overwrite(path, text):
    """In place and in one step, as the kernel's files change."""
    with open(path, "r+") as file:
        file.write(text.ljust(os.path.getsize(path), "\n"))
