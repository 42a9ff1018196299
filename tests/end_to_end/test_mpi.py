import json

import pytest
from running import MIB, mpirun, report, run


def peaks_in_mib(result):
    return {rank["rank"]: rank["spaces"]["host"]["peak_bytes"] / MIB for rank in result["ranks"]}


@pytest.mark.parametrize(
    ("ranks", "format_"),
    [(1, "text"), (5, "text"), (32, "text"), (7, "json"), (2, "csv"), (3, "markdown"), (4, "lbann")],
)
def test_the_collective_report_is_the_one_that_the_files_give(ranks, format_):
    collective = run(*mpirun(ranks), "pipeline", format_).stdout
    assert collective == run("layermem", "report", "--format", format_).stdout
    assert peaks_in_mib(report()) == {rank: 10 * rank + 11 for rank in range(ranks)}


def test_the_worst_rank_leads_while_recording_goes_on():
    lines = run(*mpirun(4), "pipeline", "text", "running").stdout.splitlines()
    assert lines[1].startswith("Peak 41.0 MiB on rank 3, step 1, forward of stage3")
    assert lines[2] == "Peaks of the ranks: min 11.0 MiB · median 26.0 MiB · mean 26.0 MiB · max 41.0 MiB"


def test_any_communicator_reports_its_members():
    result = json.loads(run(*mpirun(4), "pipeline", "json", "odd").stdout)
    assert (peaks_in_mib(result), result["run"]["missing_ranks"]) == ({1: 21, 3: 41}, [])


def test_a_communicator_overrides_the_launchers_numbers():
    result = json.loads(run(*mpirun(3), "pipeline", "json", "reversed").stdout)
    assert peaks_in_mib(result) == peaks_in_mib(report()) == {0: 31, 1: 21, 2: 11}


def test_a_rank_that_recorded_nothing_is_missing_and_hangs_nobody():
    result = json.loads(run(*mpirun(3), "pipeline", "json", "absent").stdout)
    assert (peaks_in_mib(result), result["run"]["missing_ranks"]) == ({0: 11, 2: 31}, [1])


def test_files_merge_when_mpi_ends_first():
    assert "MPI is not running" in run(*mpirun(2), "pipeline", "text", "finalized").stderr
    assert peaks_in_mib(report()) == {0: 11, 1: 21}
