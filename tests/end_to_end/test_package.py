import re
import shutil
from pathlib import Path

import pytest
from running import BUILD, CMAKE_CACHE, ROOT, SANITIZERS, host, layers, report, run, without_sanitizers

FLAGS = f"-Wall -Wextra -Werror -pedantic {'-fsanitize=' + SANITIZERS if SANITIZERS else ''}"
CXX, LDFLAGS = CMAKE_CACHE["CMAKE_CXX_COMPILER"], CMAKE_CACHE["CMAKE_EXE_LINKER_FLAGS"]  # for the same sanitizers


@pytest.fixture
def prefix():
    """An installed tree that has since been moved."""
    run("cmake", "--install", BUILD, "--prefix", "installed")
    shutil.copytree(ROOT / "tests/package", "projects")
    return Path("installed").rename("moved").resolve()


LANGUAGES = ["cpp", pytest.param("c", marks=without_sanitizers("the sanitizer's malloc is linked first"))]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_cmake_project_builds_against_the_package(prefix, language):
    flags = {"CFLAGS": FLAGS, "CXXFLAGS": FLAGS, "CXX": CXX, "LDFLAGS": LDFLAGS}
    run("cmake", "-G", "Ninja", "-S", f"projects/{language}", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", env=flags)
    run("cmake", "--build", "build")
    run("build/user")
    assert layers(report("out"))["fc"]["max"] == {"activation": 4096}


@pytest.mark.parametrize("language", LANGUAGES)
def test_pkg_config_builds_a_program(prefix, language):
    compiler, package = ("cc -std=c99", "layermem-malloc") if language == "c" else (f"{CXX} -std=c++17", "layermem")
    path = {"PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = run("pkg-config", "--cflags", "--libs", package, env=path).stdout.split() + LDFLAGS.split()
    run(*compiler.split(), *FLAGS.split(), f"projects/{language}/user.{language}", *flags, "-o", "user")
    run("./user")
    assert layers(report("out"))["fc"]["max"] == {"activation": 4096}


def test_the_installed_command_finds_its_malloc_source_even_in_a_path_with_a_space(prefix):
    layermem = prefix.rename("with space").resolve() / "bin/layermem"
    counted = int(run(layermem, "run", "--malloc", "--min-block", "0", "--", "plain").stdout)
    assert host(report())["peak_bytes"] == counted


@without_sanitizers("packing their debug information is slow")
def test_the_archive_runs_where_it_is_unpacked():
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", Path.cwd())
    run("tar", "xf", next(Path().glob("layermem-*.tar.gz")))
    layermem = next(Path().glob("layermem-*/bin/layermem")).resolve()
    counted = int(run(layermem, "run", "--malloc", "--min-block", "0", "--", "plain").stdout)
    assert f'"peak_bytes":{counted},' in run(layermem, "report", "--format=json").stdout

    unpacked = layermem.parents[1]
    for file in (layermem, *unpacked.rglob("liblayermem*.so.0")):
        needed = re.findall(r"(lib[\w+]+?)\.so\S* => (.*) \(", run("ldd", file).stdout)
        outside = {name for name, path in needed if not Path(path).resolve().is_relative_to(unpacked)}
        assert outside <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "libstdc++", "libz"}, file
    licences = {path.parent.name for path in unpacked.glob("share/doc/layermem/licenses/*/*")}
    assert licences >= {"abseil", "cli11", "nlohmann-json", "xxhash"}


@without_sanitizers("it does not use the build")
@pytest.mark.parametrize("missing", ["absl, CLI11", "a C++ compiler"])
def test_a_failed_build_names_all_that_is_missing_and_each_route(missing, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    options = ["-DLAYERMEM_MPI=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_absl=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_CLI11=ON"]
    command = [shutil.which("cmake"), "-G", "Ninja", "-S", ROOT, "-B", "build", *options]
    said = run(*command, status=1, env={"PATH": ""} if "compiler" in missing else {}).stderr
    assert f"Not found: {missing}." in said
    for route in ("apt install", "environment.yml", "spack_repo/layermem", "scripts/wheel"):
        assert route in said
        assert route == "apt install" or (ROOT / route).exists()


def test_only_the_public_api_is_exported():
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "-j", BUILD / "lib/liblayermem.so").stdout
    symbols = re.sub(r"@@.*|(?m:^LAYERMEM.*\n)", "", symbols)  # the versions
    public = (
        "layermem_",
        "layermem::Report::",
        "layermem::Diff::",
        "layermem::Error",
        "layermem::is_brief_format",
        "layermem::needs_pictures",
    )
    names = [line.rsplit(" for ", 1)[-1] for line in symbols.splitlines()]
    assert "layermem_start" in names
    assert [name for name in names if not name.startswith(public)] == ["_Exit", "_exit", "quick_exit"]


def test_a_colon_in_the_installed_path_is_named(prefix):
    layermem = prefix.rename("with:colon").resolve() / "bin/layermem"
    assert "a path with a colon" in run(layermem, "run", "--malloc", "--", "plain", status=2).stderr
