"""beside_zeus.py stand_in|gpu: two overlapping windows, in Zeus and in layermem. Prints Zeus's joules."""

import os
import sys
import time
from pathlib import Path

import layermem
import zeus.device.cpu.rapl
from zeus.monitor import ZeusMonitor

PACKAGE = Path("tree/intel-rapl/intel-rapl:0")
DRAM = PACKAGE / "intel-rapl:0:0"
COUNTERS = {Path("nvml/1/millijoules"): 10_000, PACKAGE / "energy_uj": 1_000_000, DRAM / "energy_uj": 100_000}
is_real = sys.argv[1] == "gpu"


def use(units):
    if is_real:
        time.sleep(2 * units)
        return
    for path, unit in COUNTERS.items():
        Path("new").write_text(str(int(path.read_text()) + units * unit))
        os.replace("new", path)


def main():
    if not is_real:
        for zone, name in ((PACKAGE, "package-0"), (DRAM, "dram")):
            zone.mkdir(parents=True)
            for file, text in {"name": name, "energy_uj": 5, "max_energy_range_uj": 262_143_328_850}.items():
                (zone / file).write_text(f"{text}\n")
        zeus.device.cpu.rapl.RAPL_DIR = str(PACKAGE.parent)
    monitor = ZeusMonitor(cpu_indices=[] if is_real else None)
    with layermem.profile(energy=True):
        for name, begins, units in (("a", True, 1), ("b", True, 2), ("a", False, 4), ("b", False, 0)):
            if begins:
                monitor.begin_window(name, sync_execution=False)
                layermem.window(name).begin()
            else:
                result = monitor.end_window(name, sync_execution=False)
                layermem.window(name).end()
                for kind in ("gpu", "cpu", "dram"):
                    print(name, kind, sum((getattr(result, f"{kind}_energy") or {}).values()))
            use(units)


if __name__ == "__main__":
    main()
