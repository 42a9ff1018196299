"""Which files are one run, and which run is the newest."""

import shutil
from pathlib import Path

import pytest
from running import host, report, run

TORCHRUN = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "TORCHELASTIC_RUN_ID": "none"}
APPLE_DOUBLE = b"\0\5\26\7"


def record(size, **variables):
    run("scripted", "start", f"alloc={size}", "step", env=variables)


def peaks(*where):
    return [rank["spaces"]["host"]["peak_bytes"] for rank in report(*where)["ranks"]]


@pytest.fixture
def two_days():
    for day, size in (("monday", 100), ("tuesday", 900)):
        record(size, LAYERMEM_RUN_ID=day, LAYERMEM_OUTPUT="prof")


@pytest.mark.usefixtures("two_days")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("monday/._rank-0.lmem", APPLE_DOUBLE),
        ("monday/rank-0-copy.lmem", b""),
        ("tuesday/._rank-0.lmem", APPLE_DOUBLE),
        ("__MACOSX/._rank-0.lmem", APPLE_DOUBLE),
        ("empty.lmem", b""),
        ("rank-0.lmem", b""),
        ("kept.lmem", "monday"),
        ("tuesday/copy.lmem", "tuesday"),
    ],
)
def test_a_stray_file_is_named_and_changes_nothing(name, content):
    stray = Path("prof", name)
    stray.parent.mkdir(exist_ok=True)
    stray.write_bytes(content if isinstance(content, bytes) else next(Path("prof", content).iterdir()).read_bytes())
    result = report("prof")
    assert (host(result)["peak_bytes"], result["run"]["notices"]) == (900, [f"Left out 1 stray file: {stray}"])
    assert stray.suffix in run("layermem", "diff", "prof/monday", "prof", "--fail-above=5%", status=1).stdout


@pytest.mark.usefixtures("two_days")
def test_a_newest_run_that_cannot_be_read_is_not_passed_over():
    (path,) = Path("prof/tuesday").iterdir()
    path.write_bytes(b"")
    assert path.name in run("layermem", "diff", "prof/monday", "prof", "--fail-above=5%", status=2).stderr


def test_a_copy_of_one_ranks_file_loses_no_other_rank():
    for rank in (0, 1):
        record(rank + 1, RANK=str(rank), **TORCHRUN)
    (last,) = Path().rglob("rank-1-*")
    shutil.copy(last, last.with_stem(last.stem + " (1)"))
    assert peaks() == [1, 2]


@pytest.mark.parametrize(
    ("rank", "launcher", "differing"),
    [
        *(
            ("RANK", TORCHRUN, name)
            for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")
        ),
        *(("PMI_RANK", {"PMI_SIZE": "2"}, name) for name in ("PBS_JOBID", "I_MPI_HYDRA_UUID", "PALS_APID")),
        ("OMPI_COMM_WORLD_RANK", {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "7"}, "SLURM_JOB_ID"),
        ("PALS_RANKID", {}, "PALS_APID"),
        ("PMIX_RANK", {}, "PMIX_NAMESPACE"),
    ],
)
def test_jobs_that_differ_in_any_id_are_two_runs(rank, launcher, differing):
    for number, size in ((0, 8), (1, 64), (1, 8), (0, 64)):
        record(size, **launcher, **{rank: str(number), differing: f"{'x' * 200}/{size}"})
    assert sorted(peaks(directory) for directory in Path("layermem-out").iterdir()) == [[8, 8], [64, 64]]


@pytest.mark.parametrize(
    "per_node",
    [
        lambda node: {"TORCHELASTIC_RESTART_COUNT": str(node)},
        lambda node: {"SLURM_STEP_ID": str(node), "SLURM_STEP_NUM_TASKS": "1", "LOCAL_WORLD_SIZE": "1"},
        lambda node: {"PBS_JOBID": "" if node else "7.pbs", "LOCAL_WORLD_SIZE": "1"},
    ],
    ids=["each agent counts its own restarts", "each agent has its own srun", "ssh drops the job's id"],
)
def test_what_differs_between_the_nodes_of_one_job_does_not_split_it(per_node):
    for attempt in (10, 20):
        for node in (0, 1):
            record(
                attempt + node, RANK=str(node), SLURM_JOB_ID="5", **TORCHRUN | {"MASTER_ADDR": "n0"}, **per_node(node)
            )
    assert (len(list(Path("layermem-out").iterdir())), peaks()) == (1, [20, 21])


@pytest.mark.parametrize(("files", "newest"), [("00 11 01", [1, 11]), ("00 10 01", [1]), ("00 11 01 12 02", [2, 12])])
def test_a_restart_leaves_the_ranks_of_the_latest_attempt(files, newest):
    for rank, attempt in files.split():
        record(int(rank + attempt) or 5, RANK=rank, TORCHELASTIC_RESTART_COUNT=attempt, **TORCHRUN)
    assert peaks() == newest


def test_a_launcher_that_gives_no_size_has_all_its_ranks_and_their_gaps():
    for rank in (3, 0, 1):
        record(rank + 1, PALS_RANKID=str(rank), PMIX_RANK=str(rank), PALS_APID="5717d100-1")
    result = report()["run"]
    assert (peaks(), result["world_size"], result["missing_ranks"]) == ([1, 2, 4], 4, [2])
    assert "no count of ranks" in result["notices"][0]


def test_ranks_that_contradict_each_other_in_a_tag_are_not_merged_silently():
    for rank, batch in enumerate((8, 64)):
        record(batch, RANK=str(rank), LAYERMEM_TAG=f"batch={batch},model=a", **TORCHRUN)
    (notice,) = report()["run"]["notices"]
    assert notice.startswith("The tag batch is 8 on rank 0 and 64 on rank 1.")
    for words in (["report"], ["diff", "layermem-out", "layermem-out"]):
        assert notice in " ".join(run("layermem", *words).stdout.split())
