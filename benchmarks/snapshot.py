"""The cost of a report of a PyTorch snapshot, with a million events and with ten million."""

import pickle
import statistics
import struct
import tempfile
from pathlib import Path

from measuring import MIB, interleaved, parse_arguments, print_head, print_row, usage_of

LAYERS, NATIVE_FRAMES, BLOCK, BASE = 1000, 50, 4096, 0x7F00_0000_0000
TORCH = "/env/lib/python3.12/site-packages/torch"


class Writer:
    """Writes the opcodes that pickle.dump would, without the gigabytes that it would need for the objects."""

    def __init__(self) -> None:
        self.places: dict[object, int] = {}
        self.head = bytearray(pickle.PROTO + b"\x04" + pickle.MARK)

    def shared(self, value: str | tuple[str, int, str]) -> bytes:
        """A text or a frame, which comes once at the start, and from the memo after that."""
        if value not in self.places:
            if isinstance(value, str):
                self.head += pickle.SHORT_BINUNICODE + bytes([len(value)]) + value.encode()
            else:
                file, line, name = value
                frame = self.record(filename=self.shared(file), line=number(line), name=self.shared(name), memo=b"")
                self.head += frame
            self.head += pickle.MEMOIZE
            self.places[value] = len(self.places)
        return pickle.LONG_BINGET + struct.pack("<I", self.places[value])

    def record(self, memo: bytes = pickle.MEMOIZE, **fields: bytes) -> bytes:
        items = b"".join(self.shared(key) + value for key, value in fields.items())
        return pickle.EMPTY_DICT + memo + pickle.MARK + items + pickle.SETITEMS

    def event(self, action: str, layer: int, frames: list[tuple[str, int, str]]) -> bytes:
        native = [("??", 0, f"at::native::function_{layer % 97 + depth}()") for depth in range(NATIVE_FRAMES)]
        return self.record(
            action=self.shared(action),
            addr=number(BASE + layer * BLOCK),
            size=number(BLOCK),
            stream=number(0),
            time_us=number(1_700_000_000_000_000),
            compile_context=self.shared("N/A"),
            user_metadata=self.shared(""),
            frames=listed([self.shared(frame) for frame in native + frames]),
        )


def number(value: int) -> bytes:
    return pickle.LONG1 + b"\x07" + value.to_bytes(7, "little")


def listed(items: list[bytes]) -> bytes:
    return pickle.EMPTY_LIST + pickle.MEMOIZE + pickle.MARK + b"".join(items) + pickle.APPENDS


def write(path: Path, events: int) -> Path:
    writer, step = Writer(), []
    for layer in range(LAYERS):
        calls = [(f"{TORCH}/nn/modules/linear.py", 134), ("/src/block.py", layer % 40), ("/src/model.py", 80)]
        step.append(writer.event("alloc", layer, [(file, line, "forward") for file, line in calls]))
    backward = [(f"{TORCH}/autograd/__init__.py", 357, "backward"), ("/src/train.py", 11, "<module>")]
    step.append(writer.event("alloc", LAYERS, backward))
    for layer in reversed(range(LAYERS + 1)):
        step += [writer.event(action, layer, backward) for action in ("free_requested", "free_completed")]
    block = writer.record(size=number(20 * MIB), state=writer.shared("inactive"))
    segments = listed([writer.record(address=number(BASE), total_size=number(20 * MIB), blocks=listed([block]))])
    start, end = writer.record(segments=segments, device_traces=listed([pickle.EMPTY_LIST + b"TRACE"])).split(b"TRACE")
    with path.open("wb") as file:
        file.write(writer.head + pickle.POP_MARK + start)
        file.writelines([pickle.MARK + b"".join(step) + pickle.APPENDS] * -(-events // len(step)))
        file.write(end + pickle.STOP)
    return path


def main() -> None:
    binaries, rounds = parse_arguments(__doc__, 3)
    print_head(rounds, "CPU time; ")
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (write(Path(scratch, f"{events}.pickle"), events) for events in (1_000_000, 10_000_000))
        sizes = [path.stat().st_size / 1e9 for path in (few, many)]
        runs = interleaved(
            rounds,
            {
                "few": lambda: usage_of(binaries / "layermem", "report", few),
                "many": lambda: usage_of(binaries / "layermem", "report", many),
            },
        )
    short, long = (statistics.median(usage.cpu_seconds for usage in its) for its in runs.values())
    small, large = (max(usage.most_resident for usage in its) / MIB for its in runs.values())
    measured = f"{short:.1f} s and {small:.0f} MiB"
    print_row(f"A million events, {sizes[0]:.2f} GB", "5 s and 500 MiB", measured, short <= 5 and small <= 500)
    measured = f"{long:.1f} s and {large:.0f} MiB: {long / short:.1f} and {large / small:.1f} times"
    print_row(f"Ten million, {sizes[1]:.1f} GB", "12 times", measured, max(long / short, large / small) <= 12)


if __name__ == "__main__":
    main()
