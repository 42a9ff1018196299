"""Runs the GPU check in parts, each with a deadline. Leaves its log and one archive in $OUT, or else here."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from pathlib import Path

from machines import BUILD, EVERY_STAND_IN, MIB, ROOT, Machine, real_devices
from processes import run_limited

TESTS = Path(__file__).parent
# Most telling first. The last part takes every file that is not named here.
PARTS = {
    "1": ["test_torch_training.py", "test_conditions.py", "test_driver.py", "test_programs.py", "test_sites.py"],
    "2": ["test_torch_compile.py", "test_torch_graphs.py", "test_torch_plan.py"],
}
PARTS["3"] = sorted({path.name for path in TESTS.glob("test_*.py")}.difference(*PARTS.values()))
PART_SECONDS, BENCHMARK_SECONDS = 450, 200
ARCHIVE_BYTES = 15 * MIB


def parse_arguments():
    """What follows the check's own options and the parts is pytest's."""
    parser = argparse.ArgumentParser(prog="run", description=__doc__, allow_abbrev=False)
    parser.add_argument("--stand-ins", action="store_true", help="in place of a GPU")
    parser.add_argument("--seconds", type=float, default=PART_SECONDS, help="for each part")
    arguments, rest = parser.parse_known_args()
    count = next((index for index, word in enumerate(rest) if not word.isdigit()), len(rest))
    arguments.parts, arguments.pytest = list(dict.fromkeys(rest[:count] or PARTS)), rest[count:]
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; use {', '.join(PARTS)}")
    return arguments


@contextlib.contextmanager
def logged_to(path):
    """What this process and its children print goes to the file too, as it comes."""
    tee = subprocess.Popen(["tee", path], stdin=subprocess.PIPE, start_new_session=True)
    streams = {number: os.dup(number) for number in (1, 2)}
    for number in streams:
        os.dup2(tee.stdin.fileno(), number)
    try:
        yield
    finally:
        for number, before in streams.items():
            os.dup2(before, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            tee.communicate(timeout=5)


def describe_machine():
    print(f"{time.strftime('%F %T %Z')}; {platform.platform()}; {os.cpu_count()} cores")
    print(f"Python {platform.python_version()}, {sys.executable}")
    packages = {f"{each.name} {each.version}" for each in importlib.metadata.distributions()}
    print(", ".join(sorted(each for each in packages if re.match("torch|triton|nvidia|cuda|zeus|pytest ", each))))
    for name in sorted(os.environ):
        if re.match("CUDA_|NCCL_|PYTORCH_|LD_", name):
            print(f"{name}={os.environ[name]}")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    commands = [
        ["cat", ROOT / "COMMIT"],
        [BUILD / "bin/layermem", "--version"],
        [*compiler, "--version"],
        ["nvidia-smi"],
    ]
    for command in commands:
        print("$", *command)
        try:
            run_limited(command, 20)
        except OSError as error:
            print(error.strerror)


def run_stage(title, command, seconds, **options):
    """Returns whether it passed. An interrupt lets pytest stop its program and print its summary."""
    print(f"\n== {title}, for at most {max(seconds, 0):.0f} s")
    start = time.monotonic()
    status = run_limited(command, seconds, signal.SIGINT, grace_seconds=15, **options).returncode
    verdict = {0: "passed", None: "was CUT SHORT"}.get(status, f"FAILED with status {status}")
    print(f"\n== {title} {verdict}, after {time.monotonic() - start:.0f} s")
    return status == 0


def run_benchmark(on_stand_ins, seconds):
    if importlib.util.find_spec("torch") is None:
        print("\n== The benchmark is skipped: there is no PyTorch")
        return True
    machine = Machine(EVERY_STAND_IN if on_stand_ins else ())
    command = [sys.executable, ROOT / "benchmarks/gpu_overhead.py", *["--rehearse"] * on_stand_ins]
    env = {**os.environ, **machine.env, **machine.pytorch_env(), "STAND_IN_LOG": os.devnull}
    return run_stage("The benchmark", command, min(seconds, BENCHMARK_SECONDS), env=env)


def run_part(part, arguments, deadline):
    passed = part != "2" or run_benchmark(arguments.stand_ins, deadline - time.monotonic())
    command = [sys.executable, "-m", "pytest", "-vv", "-rfEs", "--tb=short", "--at-once", "--durations=5"]
    command += ["-p", "no:cacheprovider", "--rootdir", ROOT, "--basetemp", Path(arguments.work, f"part-{part}")]
    command += ["-m", "not gpu" if arguments.stand_ins else "gpu", "--continue-on-collection-errors"]
    command += [*(TESTS / name for name in PARTS[part]), *arguments.pytest]
    return run_stage(f"Part {part}", command, deadline - time.monotonic(), cwd=TESTS) and passed


def write_archive(archive, log, folder, most_bytes=ARCHIVE_BYTES):
    """Takes the log, and then the smallest files first. Returns the names of those that did not fit."""
    names = {path: path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and not path.is_symlink()}
    sizes = {path: len(zlib.compress(path.read_bytes(), 1)) + 256 for path in (log, *names)}  # more than each will take
    room, left_out = most_bytes - sizes[log], []
    with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        tar.add(log, f"{log.stem}/{log.name}")
        for path in sorted(names, key=sizes.get):
            room -= sizes[path]
            if room >= 0:
                tar.add(path, f"{log.stem}/{names[path]}")
            else:
                left_out.append(str(names[path]))
    return left_out


def check(arguments):
    start = time.monotonic()
    describe_machine()
    if not arguments.stand_ins and not real_devices():
        print("run: there is no GPU here, so nothing was tested", file=sys.stderr)
        return 2
    print("This runs on the stand-ins, and not on a GPU" if arguments.stand_ins else "This runs on a GPU")
    failed = []
    for part in arguments.parts:
        if not run_part(part, arguments, start + arguments.seconds):
            failed.append(part)
        start = time.monotonic()
    print(f"Parts that did not pass: {', '.join(failed) or 'none'}")
    return 1 if failed else 0


def main():
    arguments = parse_arguments()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    os.environ["PYTHONUNBUFFERED"] = "1"
    out = Path(os.environ.get("OUT") or ".").absolute()
    out.mkdir(parents=True, exist_ok=True)
    log = out / f"gpu-check-{''.join(arguments.parts)}.log"
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as arguments.work:
        try:
            with logged_to(log):
                try:
                    return check(arguments)
                except KeyboardInterrupt:
                    print("\n== The check was CUT SHORT by a signal")
                    return 1
        finally:
            archive = log.with_suffix(".tar.gz")
            for name in write_archive(archive, log, Path(arguments.work)):
                print(f"No room in the archive for {name}")
            print(f"{archive} has the log, profiles and snapshots, in {archive.stat().st_size / MIB:.1f} MiB")


if __name__ == "__main__":
    sys.exit(main())
