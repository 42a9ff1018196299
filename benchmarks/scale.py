"""The size of a long run's profile, and the cost of a report of thousands of ranks."""

import functools
import statistics
import tempfile
from pathlib import Path

from measuring import MIB, interleaved, parse_arguments, print_head, print_row, usage_of

LAYERS, EVENTS = 1000, 20_000


def main() -> None:
    binaries, rounds = parse_arguments(__doc__, 5)
    print_head(rounds)
    with tempfile.TemporaryDirectory() as scratch:

        def record(ranks: int, steps: int) -> list[Path]:
            usage_of(binaries / "many_ranks", f"{ranks}-{steps}", ranks, LAYERS, steps, EVENTS, cwd=scratch)
            return sorted(Path(scratch, f"{ranks}-{steps}").rglob("*.lmem"))

        sizes = {steps: record(1, steps)[0].stat().st_size for steps in (1000, 10_000)}
        measured = "; ".join(f"{size / 1e6:.2f} MB after {steps:,} steps" for steps, size in sizes.items())
        print_row("A profile: 1,000 layers, 20,000 events a step", "4 MB", measured, max(sizes.values()) <= 4e6)

        many, few = record(4096, 1000), record(410, 1000)
        command = functools.partial(functools.partial, usage_of, keep_output=False)
        measures = {
            "read": command("find", many[0].parent, "-name", "*.lmem", "-exec", "cat", "{}", "+"),
            "many": command(binaries / "layermem", "report", many[0].parent),
            "few": command(binaries / "layermem", "report", few[0].parent),
        }
        runs = interleaved(rounds, measures)
        read, large, small = (statistics.median(usage.seconds for usage in runs[name]) for name in measures)
        resident = max(usage.most_resident for usage in runs["many"]) / MIB
        measured = f"{large / read:.1f} times: {large:.2f} s, and cat {read:.2f} s"
        print_row("Text report of 4,096 such ranks", "5 times reading the files", measured, large <= 5 * read)
        print_row("Its memory", "512 MiB", f"{resident:.0f} MiB", resident < 512)
        print_row("Against 410 ranks", "12 times", f"{large / small:.1f} times", large <= 12 * small)

        exported = record(1000, 3)[0].parent
        for name in ("csv", "json", "trace"):
            resident = command(binaries / "layermem", "report", "--format", name, exported)().most_resident / MIB
            print_row(f"Memory of {name} for 1,000 such ranks", "150 MiB", f"{resident:.0f} MiB", resident < 150)

        sent = [int(line) for line in usage_of(binaries / "messages", many[0], 14).output.split()]
        measured = f"Over {len(sent)} rounds, messages grow from {sent[0] / 1e6:.2f} to {sent[-1] / 1e6:.0f} MB"
        print_row("Collective text report of 16,384", "", measured, None)


if __name__ == "__main__":
    main()
