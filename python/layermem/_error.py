"""layermem's own errors and warnings, kept apart from the job's."""

import io
import itertools
import os
import sys
from types import FrameType


class Error(Exception):
    """Bad input, or a recording that cannot start. The message names the thing and the cause."""

    __module__ = "layermem"


def raise_if_the_jobs(error: Exception, *, from_logger: bool = False) -> None:
    """Call it before swallowing an error. The job's signal handlers run between any two lines, layermem's too, and
    another thread may send an exception at any time."""
    import dis

    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
        if _is_signal_handler(last.tb_frame):
            raise error
    # A thread sends a bare class, which no statement raises. A logger's libraries may raise one too.
    is_bare = not from_logger and not error.args and not isinstance(error, MemoryError | StopIteration)
    if is_bare and last is not None and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS":
        raise error


def _is_signal_handler(frame: FrameType) -> bool:
    """It may have replaced itself, or deleted its arguments."""
    import inspect
    import signal

    if any(getattr(signal.getsignal(number), "__code__", None) is frame.f_code for number in signal.valid_signals()):
        return True
    names, rest, _, values = inspect.getargvalues(frame)
    others = values.get(rest or "")
    kinds = [type(value) for value in (*map(values.get, names), *(others if isinstance(others, tuple) else ()))]
    return (int, FrameType) in itertools.pairwise(kinds)


def warn(message: object) -> None:
    """If it cannot be printed, it is not."""
    line, stream = f"layermem: {message}\n", sys.stderr
    try:
        if isinstance(stream, io.TextIOWrapper) and isinstance(getattr(stream.buffer, "raw", stream.buffer), io.FileIO):
            _write_past_buffer(stream.fileno(), line.encode(stream.encoding, "backslashreplace"))
        elif stream is not None:  # such as a notebook's
            stream.write(line)
            stream.flush()
    except Exception as error:
        raise_if_the_jobs(error)


def _write_past_buffer(descriptor: int, line: bytes) -> None:
    """What a failed write left in a buffer would make the job's exit status 120."""
    import select
    import signal

    # A file that the job has opened after closing its standard error is not inheritable.
    if descriptor == 2 and not os.get_inheritable(descriptor):
        return
    writable = select.poll()
    writable.register(descriptor, select.POLLOUT)
    if not writable.poll(1000):
        return
    raised = {signal.SIGPIPE, signal.SIGXFSZ}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, raised)
        os.write(descriptor, line)
    except OSError:
        signal.sigtimedwait(raised, 0)
        raise
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
