"""The size of a large run's HTML report, and how long it takes to open beside that of a tiny run."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import parse_arguments
from playwright.sync_api import sync_playwright

RUNS = {"2 ranks, 10 layers, 2 steps": (2, 10, 2), "1,024 ranks, 1,000 layers, 10,000 steps": (1024, 1000, 10_000)}
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def main() -> None:
    binaries, rounds = parse_arguments(__doc__, 9)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        pages = {name: Path(scratch, f"{sizes[0]}.html") for name, sizes in RUNS.items()}
        for name, path in pages.items():
            subprocess.run([binaries / "many_ranks", path.with_suffix(""), *map(str, RUNS[name])], check=True)
            subprocess.run([binaries / "layermem", "report", path.with_suffix(""), "-o", path], check=True)
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium-headless-shell")
        seconds: dict[str, list[float]] = {name: [] for name in RUNS}
        for _ in range(rounds):
            for name, path in pages.items():
                with browser.new_page() as page:
                    start = time.perf_counter()
                    page.goto(path.as_uri())
                    page.get_by_role("button", name="By layer").press("Enter")
                    page.evaluate(PAINTED)
                    seconds[name].append(time.perf_counter() - start)
        medians = {name: statistics.median(each) for name, each in seconds.items()}
        print("\n| Run | Page, MB | Seconds | Ratio |\n|---|--:|--:|--:|")
        for name, path in pages.items():
            ratio = medians[name] / min(medians.values())
            print(f"| {name} | {path.stat().st_size / 1e6:.2f} | {medians[name]:.2f} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
