"""Follows the calls of modules and optimizers, and finds the ends of steps."""

import atexit
import ctypes
import os
import platform
import posix
import threading
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.nn import Module
from torch.optim import Optimizer

from layermem import _api, _core, _frames, _logs, loggers
from layermem._api import Phase, Role
from layermem._error import Error, raise_if_the_jobs
from layermem._torch import hidden, native, other_gpus, replicas, sharding, tensors, workers
from layermem._torch.clues import Clues
from layermem._torch.compiled import Compiled
from layermem._torch.cublas import Cublas
from layermem._torch.cuda import Cuda
from layermem._torch.deepspeed import Zero
from layermem._torch.distconv import DistConv
from layermem._torch.graphs import Graphs
from layermem._torch.kv_cache import KvCaches
from layermem._torch.models import Known, Models, class_name, has_weights, unwrapped
from layermem._torch.optimizers import OptimizerCall, Optimizers
from layermem._torch.patches import Patches
from layermem._torch.steps import Steps

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# A search for models goes through every object, so a program that copies one in each step gets only a few.
MOST_SEARCHES = 16

current: "Tracker | None" = None


def attach(models: list[Module], optimizers: list[Optimizer]) -> "Tracker":
    """To the recording that is on. If a tracker is there already, it is told of the models and optimizers."""
    global current
    if current is None:
        tracker = Tracker()
        tracker.start()
        current = tracker
        versions = {"python": platform.python_version(), "torch": torch.__version__, "cuda": torch.version.cuda}
        for software, version in versions.items():
            if version:
                _api.core().set_version(software.encode(), _api.encode(version))
        tracker.guarded(loggers.attach_from_environment)
    current.guarded(current.add, models, optimizers)
    return current


class Tracker:
    def __init__(self) -> None:
        self.native, self.attached = native.functions(), False
        self._patches, self._models = Patches(), Models()
        self._optimizers = Optimizers(self._models)
        self.guarded = self._patches.guarded
        self._seen_in_forward: dict[int, Known] = {}
        self._stepping: set[int] = set()  # the threads that are inside an optimizer
        self._clues, self._cublas = Clues(self._models, self._patches), Cublas()
        self.steps = Steps(
            self._models, self._optimizers, self._before_end_of_step, self._clues.after_step, self.guarded
        )
        self._knows_rank, self._has_new_modules, self._searches = False, True, 0

    def start(self) -> None:
        if error := self.native.attach(_frame_reader()):
            raise Error(error.decode())
        self.attached = True
        self._cuda = Cuda()
        self.guarded(other_gpus.announce)
        self.guarded(Graphs, self.steps, self._patches)
        self._distconv = DistConv(self._patches)
        self._compiled = Compiled(self._models, self._patches, self._before_forward, self._after_forward)
        sharding.Fsdp(self._models, self._patches)
        self._compiled.on_inputs = self._clues.unused.note_uses
        self._clues.start()
        self.guarded(workers.follow, self._patches)
        replicas.follow(self._models, self._patches)
        self._caches = KvCaches(self._models, self._patches)
        self.guarded(self._adopt)
        self.guarded(tensors.follow_links)
        Zero(self._models, self._optimizers, self._patches, self._as_step)
        self._patches.after(Optimizer, "_patch_step_function", self._add_optimizer)
        # This constructor, which deepcopy uses, goes round PyTorch's allocator.
        self._patches.after(torch.UntypedStorage, "__init__", lambda storage: self.native.adopt_new(storage._cdata))
        for name in ("register_parameter", "__setstate__"):
            self._patches.after(Module, name, self._note_new_module)
        self._patches.wrap(os, "_exit", _exit_at_once)
        self._patches.replace(posix, "_exit", os._exit)  # where pickle looks for it
        functions = (self.native.enter, self.native.exit, self.native.is_in_forward)
        calls = (ctypes.cast(call, ctypes.c_void_p).value or 0 for call in functions)
        _core.intercept(_function(Module._call_impl), self._on_module, set_eval_frame, self._models.described, *calls)

    def add(self, models: list[Module], optimizers: list[Optimizer]) -> None:
        self.steps.given_models |= bool(models)
        self.steps.given_optimizers |= bool(optimizers)
        self._find_rank()
        for model in models:
            self._models.add(model, given=True)
        for ddp in self._models.data_parallel.values():
            sharding.declare_buckets(ddp)
        for optimizer in optimizers:
            self._optimizers.declare_parameters(optimizer)
            self._optimizers.declare_state(optimizer)

    def detach(self, is_forked: bool = False) -> None:
        """A forked child takes no lock, which a thread that it lacks may hold. The native parts stop by themselves."""
        global current
        current, self.attached = None, False
        _core.release()
        self._patches.undo()
        self._cuda.stop(is_forked)
        if is_forked:
            self._patches.forget_other_threads()
        else:
            self.native.detach()

    def finish(self) -> None:
        self.guarded(self.steps.finish)
        self._compiled.check()
        self.declare_all()
        self.guarded(self._clues.finish)
        self.detach()
        _api.core().stop()
        _logs.finish()

    def declare_all(self) -> None:
        self.guarded(self._declare_all)

    def end_step_by_hand(self) -> None:
        self.guarded(self.steps.end_by_hand)

    def _adopt(self) -> None:
        found = _core.find(torch.Tensor, torch.UntypedStorage, Optimizer)
        native.call_with_all(self.native.adopt, [each._cdata for each in found if isinstance(each, torch.Tensor)])
        for each in found:
            if isinstance(each, torch.UntypedStorage):
                self.native.adopt_storage(each._cdata)
            elif isinstance(each, Optimizer) and "param_groups" in vars(each):
                self._add_optimizer(each)

    def _find_rank(self) -> None:
        if not self._knows_rank and (found := sharding.rank_and_world_size()) is not None:
            self._knows_rank = True
            _api.core().set_rank(*found)

    def _declare_all(self) -> None:
        if self.steps.given_models:
            self._models.declare_all()
        else:
            self._models.add_others()
        self._optimizers.find_wrappers()
        for optimizer in self._optimizers.alive.values():
            self._optimizers.declare_state(optimizer)
        self._declare_briefly()

    def _declare_briefly(self) -> None:
        for ddp in self._models.data_parallel.values():
            sharding.declare_buckets(ddp)
        for optimizer in self._optimizers.wrappers.values():
            self._optimizers.declare_state(optimizer)
        self._cublas.declare()
        self.native.look_for_frees()
        self._find_rank()

    def _before_end_of_step(self) -> None:
        """A declaration reaches back to the start of its step, and no further."""
        self._compiled.check()
        if self._has_new_modules and self._searches < MOST_SEARCHES:
            self._has_new_modules, self._searches = False, self._searches + 1
            self._declare_all()
        else:
            self._declare_briefly()

    def _note_new_module(self, _: Module) -> None:
        self._has_new_modules = True

    # Modules

    def _on_module(self, function: FunctionType, dynamo: object, args: Args, kwargs: Kwargs, outermost: bool) -> Any:
        outermost = outermost and torch._C._current_graph_task_id() == -1
        if outermost and replicas.is_replica(args[0]):  # on a thread of DataParallel's
            outermost = False
            self.guarded(replicas.declare_weights, self._models, args[0])
        known = self.guarded(self._before_module, args, kwargs, outermost, dynamo is not None)
        if known is None:
            is_bare_graph = isinstance(args[0], torch.fx.GraphModule) and self.native.current_layer() == _api.OUTSIDE
            if is_bare_graph and self.attached:
                return self._compiled.on_graph(function, dynamo, args, kwargs, False)
            return _core.proceed(function, dynamo, args, kwargs)
        describing = id(args[0]) not in self._models.described and not replicas.is_replica(args[0])
        if describing:
            self.guarded(self._distconv.before_call, known.layer, args[1:])
        depth = self.native.call_depth()
        try:
            self.native.enter(known.layer, Phase.FORWARD)
            if outermost and not self._stepping:
                self.native.check_for_no_backward()
            versions = _core.link_inputs(args, kwargs)
            output = _core.proceed(function, dynamo, args, kwargs)
            _core.link_output(output, args, kwargs, versions)
        finally:
            self.native.exit_to(depth)
        if describing:
            self.guarded(self._describe, known, args, output)
        if outermost and self._compiled.has_run:
            self.guarded(self._caches.after_compiled_forward, known, kwargs, output)
        if outermost:
            self.guarded(self._after_forward, known)
        return output

    def _before_module(self, args: Args, kwargs: Kwargs, outermost: bool, compiling: bool) -> Known | None:
        module = args[0]
        if tensors.is_tracing():
            return None
        if (known := self._models.known(module)) is None:
            if torch.utils.data.get_worker_info() is not None:
                self.detach()  # a data loader's worker is no rank, whatever modules it runs
                return None
            is_graph = isinstance(module, torch.fx.GraphModule)
            if (is_graph and not outermost) or ((is_graph or not outermost) and not has_weights(module)):
                return None  # such as nn.ReLU()(x): it is part of the layer around it
            self._find_rank()
            known = self._models.add(module)
        if outermost:
            self._before_forward(known, [t for _, t in tensors.named_in((args[1:], kwargs), "", depth=4)])
        if not known.compiled and (compiling or _is_compiled(module)):
            self._compiled.mark(known, class_name(unwrapped(module)))
        return known

    def _before_forward(self, known: Known, inputs: Sequence[torch.Tensor] = ()) -> None:
        root = known.root
        if not self._stepping:
            self.steps.before_forward(known)
        if root.declared_in_step != self.steps.number or known.name == root.name:
            root.declared_in_step = self.steps.number
            self._models.declare(root)
            self._declare_briefly()
        self._clues.before_forward(known, inputs)
        size = sum(tensor.numel() for tensor in inputs)
        if isinstance(size, int) and size > known.largest_input:  # a layer keeps its largest description
            known.largest_input = size
            self._models.described.clear()

    def _describe(self, known: Known, args: Args, output: object) -> None:
        self._distconv.after_call(known.layer)
        for name, tensor in tensors.named_in(output, "out"):
            tensors.describe(known.layer, name, tensor, Role.ACTIVATION)
        hidden.check(args[0], known.root.name, output)
        self._seen_in_forward[id(args[0])] = known

    def _after_forward(self, known: Known) -> None:
        if self._seen_in_forward:
            self._distconv.after_forward()
            seen, self._seen_in_forward = self._seen_in_forward, {}
            self._models.described.update({key: each.layer for key, each in seen.items() if each.module() is not None})
        if not self._stepping:
            self.steps.after_forward(known)

    # Optimizers

    def _add_optimizer(self, optimizer: Optimizer) -> None:
        self._optimizers.alive[id(optimizer)] = optimizer
        # Every optimizer's step is PyTorch's wrapper around the class's own.
        step = getattr(type(optimizer).step, "__wrapped__", None)
        if isinstance(step, FunctionType):
            _core.intercept(step, self._on_step, set_eval_frame)

    def _on_step(self, function: FunctionType, dynamo: object, args: Args, kwargs: Kwargs, _: bool) -> Any:
        optimizer, call, outermost = args[0], OptimizerCall(), threading.get_ident() not in self._stepping
        if outermost and dynamo is None and callable(kwargs.get("closure")):
            kwargs["closure"] = call.around(kwargs["closure"])
        elif outermost and dynamo is None and len(args) > 1 and callable(args[1]):
            args = (optimizer, call.around(args[1]), *args[2:])
        return self._as_step(optimizer, lambda: _core.proceed(function, dynamo, args, kwargs), call)

    def _as_step(self, optimizer: Optimizer, step: Callable[[], Any], call: OptimizerCall | None = None) -> Any:
        thread, depth = threading.get_ident(), self.native.call_depth()
        outermost = thread not in self._stepping
        try:
            self._stepping.add(thread)
            (call or OptimizerCall()).enter()
            result = step()
        finally:
            try:
                self.native.exit_to(depth)
            finally:  # a signal handler may raise after any call
                if outermost:
                    self._stepping.discard(thread)
        self.guarded(self._after_step, optimizer, outermost)
        return result

    def _after_step(self, optimizer: Optimizer, outermost: bool) -> None:
        self._optimizers.declare_parameters(optimizer)
        self._optimizers.declare_state(optimizer)
        self._optimizers.describe(optimizer, outermost)
        if outermost:
            self.steps.after_optimizer(optimizer)


def _frame_reader() -> int | None:
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    directories = [os.path.dirname(torch.__file__), *([os.path.abspath(generated)] if generated else [])]
    _frames.set_internal(directories)
    try:
        return _frames.reader(directories) if _api.core().wants_sites() else None
    except Exception as error:  # an audit hook may forbid sys._getframe
        raise_if_the_jobs(error)
        _api.notice(str(error) if isinstance(error, Error) else f"tensors have operators but no lines: {error!r}")
        return None


def _exit_at_once(original: Callable[[int], None], status: int) -> None:
    if isinstance(status, int) and abs(status) < 2**31:
        _api.core().on_immediate_exit(status)
    original(status)


def _function(function: object) -> FunctionType:
    if not isinstance(function, FunctionType):
        raise Error(f"another library has replaced a function of PyTorch by {function!r}, which layermem cannot follow")
    return function


def _is_compiled(module: Module) -> bool:
    context = vars(module).get("dynamo_ctx")
    return module._compiled_call_impl is not None or type(context).__name__ in ("OptimizeContext", "RunOnlyContext")


@atexit.register
def finish_at_exit() -> None:
    """Before Python frees everything, so that the profile says what was live at the end."""
    if current is not None:
        current.finish()


os.register_at_fork(after_in_child=lambda: None if current is None else current.detach(is_forked=True))
