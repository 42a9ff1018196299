"""Windows, energy from a stand-in for the kernel's powercap tree, I/O, the target and the log."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from running import BUILD, MIB, mpirun, report, run, without_sanitizers

PACKAGE, DRAM = "tree/intel-rapl/intel-rapl:0", "tree/intel-rapl/intel-rapl:0/intel-rapl:0:1"


@pytest.fixture
def rapl(monkeypatch):
    zones = {PACKAGE: "package-0", f"{PACKAGE}/intel-rapl:0:0": "core", DRAM: "dram", f"{PACKAGE[:-1]}1": "psys"}
    for zone, name in zones.items():
        Path(zone).mkdir(parents=True)
        for file, text in {"name": name, "energy_uj": 900_000, "max_energy_range_uj": 1_000_000}.items():
            Path(zone, file).write_text(f"{text}\n")
    monkeypatch.setenv("LAYERMEM_POWERCAP", "tree")
    monkeypatch.setenv("LAYERMEM_CUDA", "0")


def reads(microjoules, zone=PACKAGE):
    return f"put={microjoules}:{zone}/energy_uj"


def scripted(*words, options=("--energy",), **keywords):
    run("layermem", "run", *options, "--", "scripted", *words, **keywords)
    return report()["ranks"][0]


def metric(rank, name):
    (found,) = [each for each in rank["metrics"] if each["name"] == name]
    return found


def joules(window):
    return {device["device"]: device["joules"] for device in window["devices"]}


@pytest.mark.usefixtures("rapl")
class TestEnergy:
    def test_a_counter_that_wraps_gives_what_was_used(self):
        energy = scripted(reads(100_000), reads(950_000, DRAM), "step")["energy"]
        assert joules(energy["run"]) == pytest.approx({"package-0": 0.2, "dram-0": 0.05})
        watts = sum(device["joules"] / device["seconds"] for device in energy["run"]["devices"])
        assert (energy["run"]["joules"], energy["run"]["watts"]) == pytest.approx((0.25, watts))

    def test_several_wraps_within_one_window_all_count(self):
        turns = [word for value in (500_000, 100_000, 700_000, 300_000) for word in (reads(value), "sleep=500")]
        assert scripted(*turns)["energy"]["run"]["joules"] == pytest.approx(4 * 0.6)

    def test_windows_overlap_and_counts_give_the_energy_of_each_sample(self):
        first = ["begin=epoch", reads(910_000), "samples=4", "step"]
        second = ["begin=late", reads(930_000), "samples=4", "step", "end=epoch", reads(970_000), "end=late"]
        energy = scripted(*first, *second)["energy"]
        totals = {name: window["joules"] for name, window in energy.items()}
        assert totals == pytest.approx({"run": 0.07, "step": 0.03, "epoch": 0.03, "late": 0.06})
        assert (energy["step"]["joules_each"], energy["step"]["joules_per_sample"]) == pytest.approx((0.015, 0.03 / 8))
        assert re.search(r"step ×2 +30 mJ .* 15 mJ +3.75 mJ", run("layermem", "report", "--full").stdout)  # noqa: RUF001

    def test_a_window_in_which_the_counter_stood_still_is_marked_and_is_not_zero(self):
        energy = scripted("begin=brief", "end=brief", reads(910_000))["energy"]
        assert (energy["brief"]["joules"], energy["brief"]["short_windows"]) == (None, 1)
        assert "shorter than the counter's update" in run("layermem", "report", "--full").stdout

    def test_it_is_off_unless_asked_for(self):
        rank = scripted(reads(910_000), options=())
        assert (rank["energy"], rank["energy_unavailable"]) == (None, "it is measured only with --energy")

    def test_a_package_that_ranks_share_counts_once(self):
        wait = "while [ $(ls layermem-out/*/*.lmem | wc -l) != 2 ]; do sleep 0.1; done; sleep 1; echo 950000 >$0"
        script = f"({wait}) & scripted start sleep=4000; wait"
        run("layermem", "run", "--energy", "--", *mpirun(2), "sh", "-c", script, f"{PACKAGE}/energy_uj")
        result = report()
        assert [each["energy"]["run"]["joules"] for each in (*result["ranks"], result)] == pytest.approx([0.05] * 3)

    def test_a_counter_for_root_alone_is_unavailable(self):
        for zone in (PACKAGE, DRAM):
            Path(zone, "energy_uj").chmod(0)
        if os.geteuid() == 0 and not shutil.which("setpriv"):
            pytest.skip("root reads every file, and there is no setpriv to prevent that")
        plain = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
        run(*plain, "layermem", "run", "--energy", "--", "scripted", "step")
        rank = report()["ranks"][0]
        assert (rank["energy"], rank["energy_unavailable"]) == (None, "only root may read RAPL's energy_uj")
        assert "only root may read" in run("layermem", "report").stdout

    def test_without_rapl_it_is_null_with_the_reason(self):
        shutil.rmtree("tree")
        rank = scripted("step")
        assert (rank["energy"], report()["energy"]) == (None, None)
        assert rank["energy_unavailable"] == "tree/intel-rapl has no RAPL package"

    def test_a_counter_that_never_moves_is_nowhere_zero(self):
        scripted(reads(910_000), "step")
        assert [each["name"] for each in report()["windows"]["run"]["metrics"] if each["unit"] == "J"] == ["energy.cpu"]

    def test_one_rank_of_two_has_no_energy_of_a_sample_since_they_share_the_package(self):
        words, options = [reads(910_000), "samples=5", "step"], ("--energy", "--log", "jsonl")
        rank = scripted("start", *words, options=options, env={"RANK": "0", "WORLD_SIZE": "2"})
        assert (rank["energy"]["step"]["joules_per_sample"], logged()[0]["energy/joules"]) == (None, 0.01)
        assert "energy/joules_per_sample" not in logged()[0]

    def test_a_killed_job_keeps_the_windows_that_had_ended(self):
        rank = scripted("begin=epoch", reads(910_000), "step", "end=epoch", reads(990_000), "kill", status=-9)
        assert rank["energy"]["epoch"]["joules"] == pytest.approx(0.01)


def test_on_a_cpu_each_step_has_the_hosts_figures():
    rank = scripted("alloc=1000", "step", "alloc=500", "sleep=50", "step", options=())
    active, reserved = metric(rank, "max_active"), metric(rank, "max_reserved")
    assert active["windows"]["step"]["series"] == [1000, 1500]
    assert active["windows"]["step"]["share_of_capacity"] == pytest.approx(1500 / active["capacity"])
    assert active["capacity"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert reserved["windows"]["step"]["max"] > MIB
    assert metric(rank, "num_ooms")["windows"]["run"]["total"] == 0
    assert rank["windows"]["step"]["series"][1]["seconds"] >= 0.05


@without_sanitizers("UBSan probes memory by writing it to a pipe")
def test_the_jobs_io_is_counted_and_layermems_own_is_not():
    Path("data").write_bytes(bytes(3 * MIB))
    rank = scripted("step", "read=data", "step", "put=123:small", "step", "step", options=("--log", "jsonl"))
    read, written = (metric(rank, name)["windows"]["step"]["series"][1:] for name in ("io.read", "io.write"))
    assert (read, written) == ([3 * MIB, 0, 0], [0, 4, 0])


def test_the_target_is_detected_or_given_and_the_environment_is_not_kept():
    rank = scripted("step", options=(), env={"A_TOKEN": "hunter2"})
    assert rank["hardware"]["cpu"] in Path("/proc/cpuinfo").read_text() or os.uname().machine != "x86_64"
    assert re.fullmatch(r"[a-z0-9.-]+", rank["target"])
    assert (rank["command"], rank["versions"]["linux"]) == (["scripted", "step"], os.uname().release)
    assert not any(b"hunter2" in path.read_bytes() for path in Path("layermem-out").rglob("*.lmem"))
    scripted("step", options=("--target", "lab-7", "--tag", "queue=debug"))
    assert (report()["run"]["target"], report()["run"]["tags"]) == ("lab-7", {"queue": "debug"})


def logged():
    (path,) = Path("layermem-out").rglob("rank-0.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_log_is_written_as_the_job_runs_under_the_dashboards_keys():
    words = [f"alloc={1 << 29}", "level=1", "step", "level=2", "step", "level=9", "step", "kill"]
    scripted(*words, options=("--log", "JSONL", "--log-every", "2"), status=-9)
    (line,) = logged()
    assert (line["window"], line["step"], line["count"], line["level"]) == ("step", 2, 2, 1.5)
    assert (line["memory/max_active(GiB)"], line["memory/num_ooms"], line["memory/num_alloc_retries"]) == (0.5, 0, 0)
    assert {"memory/max_active(%)", "memory/max_reserved(GiB)", "time_metrics/end_to_end(s)"} < set(line)


def test_a_counters_mean_covers_the_steps_before_its_first_use():
    rank = scripted(*[*["step"] * 9, "samples=100", "step"] * 2, options=("--log", "jsonl", "--log-every", "10"))
    (across,) = [each for each in report()["windows"]["step"]["metrics"] if each["name"] == "samples"]
    means = [line["samples"] for line in logged() if line["window"] == "step"]
    assert [*means, metric(rank, "samples")["windows"]["step"]["mean"], across["mean"]] == [10] * 4


def test_no_window_is_lost_to_the_log_however_many_end_within_a_step():
    scripted(*["begin=batch", "samples=1", "end=batch"] * 3000, "step", options=("--log", "jsonl"))
    lines = [line for line in logged() if line["window"] == "batch"]
    assert (sum(line["count"] for line in lines), lines[-1]["ordinal"], lines[-1]["samples"]) == (3000, 3000, 1)


def test_a_logger_that_needs_pytorch_says_so_in_a_native_program():
    said = run("layermem", "run", "--log", "tensorboard", "--", "scripted", "step", "step").stderr
    assert said.count("tensorboard and wandb need PyTorch") == 1


def test_a_program_that_never_stops_still_logs_its_last_windows():
    scripted("begin=epoch", "step", options=("--log", "jsonl", "--log-every", "5"))
    assert [line["window"] for line in logged()] == ["epoch", "step", "run"]


def test_a_log_that_cannot_be_written_gives_one_warning():
    script = "mkdir -p layermem-out/x/rank-0.jsonl && scripted start step step step"
    result = run("sh", "-c", script, env={"LAYERMEM_LOG": "jsonl", "LAYERMEM_RUN_ID": "x"})
    assert (result.stderr.count("this log ends, and the job goes on"), report()["ranks"][0]["steps"]) == (1, 3)


@pytest.mark.parametrize(
    ("option", "cause"), [("--log=mlflow", "mlflow"), ("--log-every=0", "at least 1"), ("--log-every=x", "--log-every")]
)
def test_a_bad_option_is_refused_with_its_cause(option, cause):
    assert cause in run("layermem", "run", option, "--", "scripted", status=2).stderr


@pytest.mark.skipif(not (BUILD / "bin/ssd_embedding").exists(), reason="the example needs librocksdb-dev")
def test_the_rocksdb_example_learns_and_has_its_figures_under_its_layer():
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run("ssd_embedding", "db").stdout)]
    assert losses[-1] < losses[0] / 2
    metrics = [each for each in report()["ranks"][0]["metrics"] if each["layer"] == "embedding"]
    assert len(metrics) == 8
    assert all(each["windows"]["step"]["max"] > 0 for each in metrics)
    assert re.search(r"\n *embedding *\n +(ssd|tbe)\.", run("layermem", "report", "--full").stdout)
