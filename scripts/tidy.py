"""Runs clang-tidy for scripts/lint, except on files that have passed with the same inputs, in any checkout."""

import argparse
import collections
import functools
import hashlib
import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY, SCANNER, COMPILER = "clang-tidy-22", "clang-scan-deps-22", "/usr/bin/clang-22"
EXTRA_FLAGS = ["-Wno-unknown-warning-option", "-fno-caret-diagnostics", f"-I{ROOT}/include"]

Commands = dict[Path, list[list[str]]]  # a file may be in several targets


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--checks", default="", help="added to those of .clang-tidy")
    parser.add_argument("--build", type=Path, help="the directory of compile_commands.json")
    parser.add_argument("--flag", action="append", default=[], help="for the compiler, without --build")
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).resolve())
    return parser.parse_args()


def commands_of(arguments: argparse.Namespace) -> Commands:
    if not arguments.build:
        return {file: [[*arguments.flag, "-c", str(file)]] for file in arguments.files}
    commands = collections.defaultdict(list)
    for entry in json.loads((arguments.build / "compile_commands.json").read_text()):
        commands[Path(entry["file"]).resolve()].append(shlex.split(entry["command"])[1:])
    return commands


def inputs_of(commands: Commands, jobs: int) -> dict[Path, set[str]]:
    """All that each file includes. If any cannot be scanned, nothing is known, and all are checked."""
    entries = [
        {"directory": str(ROOT), "file": str(file), "arguments": [COMPILER, *command, *EXTRA_FLAGS]}
        for file in commands
        for command in commands[file]
    ]
    with tempfile.NamedTemporaryFile("w") as database:
        print(json.dumps(entries), file=database, flush=True)
        options = [f"-compilation-database={database.name}", "-format=experimental-full", "-j", str(jobs)]
        scan = subprocess.run([SCANNER, *options], stdout=subprocess.PIPE)
    inputs = collections.defaultdict(set)
    for unit in json.loads(scan.stdout)["translation-units"] if scan.returncode == 0 else []:
        for command in unit["commands"]:
            inputs[Path(command["input-file"]).resolve()].update(command["file-deps"])
    return inputs


def units_of(files: list[Path], inputs: dict[Path, set[str]]) -> list[Path]:
    """A file that is compiled with the rest of its folder is checked with them, which parses their headers once."""
    unit_of = {Path(path).resolve(): unit for unit, paths in inputs.items() for path in paths if path.endswith(".cpp")}
    return list(dict.fromkeys(file if file in inputs else unit_of.get(file, file) for file in files))


@functools.cache
def hash_of(path: str | Path) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def key_of(file: Path, inputs: set[str], settings: object) -> str:
    configs = [str(path) for folder in file.parents if (path := folder / ".clang-tidy").exists()]
    names = sorted(f"{path} {hash_of(path)}".replace(str(ROOT), "") for path in {*inputs, *configs})
    return hashlib.sha256(repr((names, settings, hash_of(__file__))).replace(str(ROOT), "").encode()).hexdigest()


def main() -> int:
    arguments = parse_arguments()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    commands = commands_of(arguments)
    inputs = inputs_of(commands, arguments.jobs)
    version = subprocess.check_output([TIDY, "--version"])
    options = [f"--checks={arguments.checks}", *(f"--extra-arg={flag}" for flag in EXTRA_FLAGS)]
    options += ["-p", str(arguments.build)] if arguments.build else ["--", *arguments.flag]
    # A file that is in no target has no known inputs, and is checked every time.
    stamps = {file: arguments.cache / key_of(file, inputs[file], (version, options, commands[file])) for file in inputs}

    def passes(file: Path) -> bool:
        result = subprocess.run([TIDY, "--quiet", file, *options], stdout=subprocess.PIPE, text=True)
        print(result.stdout, end="", flush=True)
        if result.returncode == 0 and file in stamps:
            stamps[file].touch()
        return result.returncode == 0

    units = units_of(arguments.files, inputs)
    stale = [file for file in units if not (file in stamps and stamps[file].exists())]
    print(f"clang-tidy: checking {len(stale)} of {len(units)} units", file=sys.stderr)
    with ThreadPoolExecutor(arguments.jobs) as threads:
        return 1 if False in list(threads.map(passes, stale)) else 0


if __name__ == "__main__":
    sys.exit(main())
