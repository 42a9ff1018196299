"""One build of the MPI component under Open MPI and MPICH, for today's programs and for the last release's."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from running import BUILD, MIB, ROOT, mpirun, report, run, without_sanitizers

MPICH = os.environ.get("LAYERMEM_TEST_MPICH")
RELEASE = "a761708"
OTHER = {"Open MPI": "MPICH", "MPICH": "Open MPI"}
LIBRARY = {"Open MPI": "libmpi.so.40", "MPICH": "libmpich.so.12"}

pytestmark = [
    without_sanitizers("they link plain programs to the libraries"),
    pytest.mark.skipif(not MPICH, reason="LAYERMEM_TEST_MPICH is not set; scripts/test unpacks MPICH and sets it"),
]


def launcher(mpi, ranks):
    return mpirun(ranks) if mpi == "Open MPI" else [f"{MPICH}/bin/mpiexec.hydra", "-launcher", "fork", "-n", ranks]


def headers_of(release, directory):
    if release == "today":
        return ROOT
    archive = subprocess.run(["git", "-C", ROOT, "archive", release, "include", "src/mpi"], capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"this checkout's history lacks {release}")
    subprocess.run(["tar", "x", "-C", directory], input=archive.stdout, check=True)
    return directory


@pytest.fixture(scope="module", params=[(mpi, release) for mpi in OTHER for release in ("today", RELEASE)], ids=str)
def job(request, tmp_path_factory):
    """Its code is in a library that names none of ours, so it asks for no symbol's version, as the release's did."""
    mpi, release = request.param
    directory = tmp_path_factory.mktemp("job")
    tree = headers_of(release, directory)
    if mpi == "Open MPI":
        flags = run("pkg-config", "--cflags", "--libs", "ompi-c").stdout.split()
    else:
        flags = [f"-I{next(Path(MPICH).glob('include/*/mpich'))}", f"-l:{LIBRARY[mpi]}"]
    flags += ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-I{tree}/include", f"-I{tree}/src/mpi"]
    flags += ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fPIC", "-shared"]
    run("c++", ROOT / "tests/programs/collective.cpp", *flags, "-o", directory / "libjob.so")
    ours = [f"-L{BUILD}/lib", f"-Wl,--no-as-needed,-rpath,{BUILD}/lib", "-llayermem_mpi", "-llayermem"]
    run("c++", directory / "libjob.so", *ours, "-o", directory / "job")
    return SimpleNamespace(mpi=mpi, path=directory / "job")


def results(ranks):
    return [Path(f"rank-{rank}").read_text() for rank in range(ranks)]


def peaks_in_the_files():
    return {rank["rank"]: rank["spaces"]["host"]["peak_bytes"] / MIB for rank in report()["ranks"]}


def test_the_component_links_no_mpi():
    assert "MPI_" not in run("nm", "--dynamic", "--undefined-only", BUILD / "lib/liblayermem_mpi.so").stdout


def test_either_mpi_gives_the_report_that_the_files_give(job):
    printed = run(*launcher(job.mpi, 3), job.path)
    assert "layermem:" not in printed.stderr
    assert printed.stdout == run("layermem", "report").stdout
    assert results(3) == ["0 0:1 1:2 2:3", "0", "0"]


def test_a_communicator_of_the_jobs_own_numbers_the_ranks(job):
    run(*launcher(job.mpi, 2), job.path, "reversed")
    assert results(2) == ["0", "0 0:2 1:1"]
    assert peaks_in_the_files() == {0: 2, 1: 1}


def test_code_that_was_compiled_for_the_other_mpi_gets_a_message_and_goes_on(job):
    other = OTHER[job.mpi]
    said = run(*launcher(other, 2), "env", f"LD_PRELOAD={LIBRARY[other]}", job.path).stderr
    assert said.count(f"was compiled for {job.mpi}") == said.count(f"the job uses {other}") == 2 * 2  # ranks, C calls
    for result in results(2):
        assert result.startswith(f"-1 the code that calls layermem was compiled for {job.mpi}")
    assert peaks_in_the_files() == {0: 1, 1: 2}


def test_the_other_mpis_launcher_gets_a_message_and_the_files_still_merge(job):
    said = run(*launcher(OTHER[job.mpi], 2), job.path).stderr
    assert said.count("use the mpirun of the MPI that the program was built with") == 2
    assert results(2) == ["0 0:1", "0 1:2"]
    assert peaks_in_the_files() == {0: 1, 1: 2}
