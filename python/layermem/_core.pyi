from collections.abc import Callable
from types import FrameType, FunctionType, ModuleType
from typing import Any

View = tuple[int, str, int, int, str, bool, bool, int]  # rank, or -1 for all; and the other Options in order

class Capsule:
    """A report."""

def load(path: bytes, view: View, brief: bool = ..., /) -> Capsule:
    """An empty path is this process."""

Question = tuple[str | None, str | None, str | None, str | None, str | None, list[bytes]]
"""set, vary, grid, fit, margin and the ignored tags."""

def plan(
    runs: list[bytes],
    question: Question,
    checkpoint: list[bytes],
    chunk_loss: int | None,
    shard_optimizer: int | None,
    optimizer_step: str | None,
    allocator: str | None,
    peak_only: bool,
    view: View,
    /,
) -> Capsule: ...
def advise(runs: list[bytes], question: Question, only: list[bytes], peak_only: bool, view: View, /) -> Capsule: ...
def render(report: Capsule, format: str | None, /) -> bytes:
    """With no format, it is serialized."""

def deserialize(serialized: bytes, /) -> Capsule: ...
def diff(before: Capsule, after: Capsule, fail_above: str | None, /) -> tuple[bool, bytes, bytes, bytes]:
    """Whether it passes; and its text, Markdown and JSON."""

def add_logger(receiver: int, every: int, /) -> int:
    """Returns the id for `layermem_flush_logger`."""

def take_record() -> tuple[int, tuple[str, int, int, int, int, dict[str, float]]] | None:
    """The oldest that is waiting: its receiver, and the members of a Record."""

def find(*kinds: type) -> list[Any]:
    """The instances of these classes, among everything that the collector knows."""

def fast_locals(frame: FrameType, to_data: int, to_locals: int, count: int, /) -> list[Any]:
    """The first slots of a frame, with None for an empty one. The offsets must be right."""

def paths(
    roots: list[Any], own: int, variables: int, kinds: tuple[type, ...], seconds: float, gc: ModuleType | None, /
) -> tuple[list[Any], list[int]]:
    """The instances of `kinds` and their ancestors, each after its parent; and the places of those parents.

    It searches from the roots before `own`, and then from those before `variables`. The rest are modules' dictionaries,
    which it enters last, and only with `gc`. Then it also looks for garbage. Call it with the collector off.
    """

def frames(layout: tuple[int, ...], most: int, /) -> list[tuple[int, ...]]:
    """What this layout finds in the thread's frames, innermost first. A wrong one does no harm.

    Each has the offset of its instruction; the addresses of its code, and of that code's file, name and line table; the
    first line; and the index of the first RESUME.
    """

def frame_reader(layout: tuple[int, ...], rules: list[tuple[bytes, bool, int]], /) -> int:
    """The address of a FrameReader, or 0 if it could give stale lines. The first call's arguments stay in force."""

def intercept(
    function: FunctionType,
    handler: Callable[[FunctionType, object, tuple[Any, ...], dict[str, Any], bool], Any],
    set_eval_frame: Callable[[Any], object],
    layers: dict[int, int] = ...,
    enter: int = ...,
    exit: int = ...,
    is_in_forward: int = ...,
    /,
) -> None:
    """Sends calls of `function` to `handler`, with Dynamo off. It gets the arguments of `proceed`, and `outermost`.

    With `layers`, a call that is not the outermost, and whose first argument's id is a key, skips the handler. It runs
    between the C functions at `enter` and `exit`. Unless `is_in_forward`, `enter` runs without the GIL.
    """

def proceed(function: FunctionType, frame_callback: object, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> Any:
    """Makes the call that was intercepted."""

def follow_tensors(tensor_type: type, parameter_type: type, impl_offset: int, link: int, /) -> None:
    """From now on, the native function at `link` gets the tensors that intercepted layers take and return."""

def link_inputs(args: object, kwargs: object, /) -> int:
    """The same for a call that Python makes. Returns the `versions` for its end."""

def link_output(result: object, args: object, kwargs: object, versions: int, /) -> None: ...
def module_contents(members: list[Any], /) -> tuple[bytes, bytes] | None:
    """The ids of the children, and the `_cdata` of the tensors, of the modules behind these weak references.

    This and the next two give None if a tensor is of a subclass, or anything else needs a closer look.
    """

def plain_tensors(tensors: list[Any], /) -> bytes | None: ...
def plain_state(state: object, /) -> bytes | None:
    """For each tensor in an optimizer's state, its parameter's `_cdata` and its own."""

def release() -> None:
    """Ends every interception."""
