"""`layermem run` puts this directory on PYTHONPATH, so every Python program below it runs this file first."""

import importlib.machinery
import importlib.util
import os
import sys


def _attach(_torch: object) -> None:
    from layermem import _api
    from layermem._error import raise_if_the_jobs, warn

    try:
        from layermem._torch import tracker

        tracker.attach([], [])
    except Exception as error:
        raise_if_the_jobs(error)
        warn(f"{error}\nlayermem: the job goes on, and PyTorch is not recorded")
        _api.notice(f"PyTorch is not recorded: {error}")


def _execute(name: str, paths: "list[str]") -> None:
    spec = importlib.machinery.PathFinder.find_spec(name, paths)
    if spec is not None and spec.loader is not None:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _main() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != here]
    if os.environ.get("LAYERMEM_RECORD") == "1" and sys.version_info[:2] >= (3, 10) and "layermem" not in sys.modules:
        # By its path, because the program's Python need not be the one that layermem is installed in.
        _execute("layermem", [os.path.dirname(os.path.dirname(here))])
        importlib.import_module("layermem._imports").after_import("torch", _attach)
    _execute("sitecustomize", sys.path)  # the one that this file hides


_main()
