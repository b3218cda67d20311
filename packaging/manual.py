"""Writes the man page and the bash completion from the commands' own parsers: manual.py PAGE COMPLETION"""

import argparse
import importlib
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from pyagent.agent.options import build_parser
from pyagent.terminal.arguments import Parser
from pyagent.tools.main import HOST_COMMANDS
from pyagent.wire.version import VERSION

_CLOSING = r""".SH EXAMPLES
.nf
pyagent \-\-app ./program args      # on the board, best with sudo
pyagent record BOARD \-o run.apc   # on the laptop
pyagent report run.apc
.fi
.SH FILES
.TP
.I /etc/default/pyagent
Flags for the service, which \fBsystemctl enable \-\-now pyagent\fR turns on.
.TP
.I /usr/share/pyagent/examples
Programs to profile.
.TP
.I /usr/share/doc/pyagent/docs
The manual.
.SH SEE ALSO
.BR perf (1)
"""
_COMPLETION = """\
_pyagent() {
    local cur prev words cword split index flags command=
    _init_completion -s || return
    [[ $cword -gt 1 && ${words[1]} != -* ]] && command=${words[1]}
    for ((index = 1; index < COMP_CWORD; index++)); do
        case "$command ${COMP_WORDS[index]}" in
        %(launching)s) _command_offset $((index + 1)); return ;;
        esac
    done
    case "$command $prev" in
%(values)s
    esac
    case $command in
%(flags)s
    esac
    if [[ $cur == -* || -z $command ]]; then
        [[ $cword == 1 ]] && flags+=" %(commands)s"
        COMPREPLY=($(compgen -W "$flags" -- "$cur"))
    else
        _filedir
    fi
}
complete -F _pyagent pyagent
"""


def _shown(actions: list[argparse.Action]) -> list[argparse.Action]:
    return [action for action in actions if action.help != argparse.SUPPRESS]


def _roff(text: str) -> str:
    return r"\&" + " ".join(text.split()).replace("\\", r"\e").replace("-", r"\-")


def _page(parsers: dict[str, Parser]) -> Iterator[str]:
    date = time.strftime("%Y-%m-%d", time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time()))))
    yield f'.TH PYAGENT 1 {date} "pyagent {VERSION}"\n.ad l\n.nh'
    yield ".SH NAME\npyagent \\- profiling agent for Linux boards\n.SH SYNOPSIS"
    for parser in parsers.values():
        yield ".HP\n" + _roff(parser.format_usage().removeprefix("usage: "))
    for name, parser in parsers.items():
        yield f".SH {f'PYAGENT {name.upper()}' if name else 'DESCRIPTION'}\n{_roff(parser.description or '')}"
        formatter = parser._get_formatter()
        for group in parser._action_groups:
            actions = [action for action in _shown(group._group_actions) if action.dest != "help"]
            if actions and group not in (parser._positionals, parser._optionals):
                yield f".SS {_roff(str(group.title))}"
            for action in actions:
                yield f".TP\n\\fB{_roff(formatter._format_action_invocation(action))}\\fR"
                yield _roff(formatter._expand_help(action) if action.help else "")
    yield _CLOSING


def _completer(action: argparse.Action) -> str:
    """A metavar such as `yes|no` or `N|uds` lists words too."""
    metavar = str(action.metavar or "")
    words = action.choices or ("|" in metavar and re.findall(r"\b[a-z]+\b", metavar))
    if words:
        return f'COMPREPLY=($(compgen -W "{" ".join(map(str, words))}" -- "$cur"))'
    if metavar == "USER":
        return 'COMPREPLY=($(compgen -u -- "$cur"))'
    if metavar == "DIR" or metavar.endswith(".apc"):
        return "_filedir -d"
    return "_filedir" if metavar == "FILE" else ":"


def _completion(parsers: dict[str, Parser]) -> str:
    launching, values, flags = [], [], []
    for name, parser in parsers.items():
        actions = [action for action in _shown(parser._actions) if action.option_strings]
        flags.append(f'    "{name}") flags="{" ".join(flag for each in actions for flag in each.option_strings)}" ;;')
        for action in actions:
            pattern = " | ".join(f'"{name} {flag}"' for flag in action.option_strings)
            if action.nargs == argparse.REMAINDER:
                launching.append(pattern)
            elif action.nargs != 0:
                values.append(f"    {pattern}) {_completer(action)}; return ;;")
    return _COMPLETION % {
        "launching": " | ".join(launching),
        "values": "\n".join(values),
        "flags": "\n".join(flags),
        "commands": " ".join(HOST_COMMANDS),
    }


def main(page: str, completion: str) -> None:
    parsers = {"": build_parser()}
    parsers |= {
        name: importlib.import_module(f"pyagent.tools.commands.{name}").build_parser() for name in HOST_COMMANDS
    }
    Path(page).write_text("\n".join(_page(parsers)))
    Path(completion).write_text(_completion(parsers))


if __name__ == "__main__":
    main(*sys.argv[1:])
