"""The public names and flags of the haloperf that is imported, as data.

`python -m tests.released.interface FOLDER` freezes a release: it writes them into a folder of stored runs, and the
JSON that each line of the folder's commands.txt prints.
"""

import argparse
import contextlib
import inspect
import io
import json
import sys
from pathlib import Path

import haloperf
import haloperf.plots
from haloperf.cli import main


def python_names():
    """Return each public name, with its parameters if it is a function."""
    names = {}
    for module in (haloperf, haloperf.plots):
        for name in module.__all__:
            value = getattr(module, name)
            is_function = callable(value) and value is not haloperf.HaloperfError
            names[f"{module.__name__}.{name}"] = _parameters(value) if is_function else []
    return names


def _parameters(function):
    return [
        {"name": parameter.name, "kind": parameter.kind.name, "default": _default(parameter)}
        for parameter in inspect.signature(function).parameters.values()
    ]


def _default(parameter):
    return None if parameter.default is parameter.empty else repr(parameter.default)


def flags():
    """Return each command's options by their flag, and its positional arguments by their place."""
    (commands,) = (action for action in main._parser()._actions if isinstance(action, argparse._SubParsersAction))
    by_command = {}
    for command, parser in commands.choices.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        by_flag = {f"argument {place}": action for place, action in enumerate(positionals, 1)}
        by_flag |= {flag: action for action in parser._actions for flag in action.option_strings}
        by_command[command] = {flag: _option(action) for flag, action in by_flag.items()}
    return by_command


def _option(action):
    return {
        "choices": list(action.choices or ()),
        "default": repr(action.default),
        "required": action.required,
        "takes_value": action.nargs != 0,
    }


def commands(folder):
    """Return the arguments of each frozen command, by the name of the file that holds its JSON."""
    lines = (folder / "commands.txt").read_text().splitlines()
    return {name: arguments for name, *arguments in map(str.split, lines)}


def printed(folder, arguments, scratch):
    """Run a command in the folder and return its JSON. SCRATCH in an argument stands for a folder to write to."""
    arguments = [argument.replace("SCRATCH", str(scratch)) for argument in arguments]
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        assert main.main([*arguments, "--format", "json"]) == 0
    return json.loads(output.getvalue())


def freeze(folder):
    (folder / "printed").mkdir()
    interface = {"python": python_names(), "flags": flags()}
    (folder / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")
    for name, arguments in commands(folder).items():
        (folder / "printed" / f"{name}.json").write_text(json.dumps(printed(folder, arguments, ".")) + "\n")
    for written in folder.glob("written-*"):
        written.unlink()


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).absolute())
