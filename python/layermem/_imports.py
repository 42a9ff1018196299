"""Acts on a module once the program has imported it, without importing it for the program."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType


class _Finder:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action, self.searching = name, action, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                self.cancel()
                self.action(module)

        vars(loader)["exec_module"] = execute_and_act
        return spec

    def cancel(self) -> None:
        # A new list, because an import may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def after_import(name: str, action: Callable[[ModuleType], None]) -> Callable[[], None]:
    """Returns a function that cancels it."""
    finder = _Finder(name, action)
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path = [finder, *sys.meta_path]
    return finder.cancel
