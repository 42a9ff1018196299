"""The rules of docs/internals.md that a compiler does not enforce."""

import re

from running import ROOT

PIPELINE = ["support", "model", "journal", "ledger", "profile", "import", "analysis", "plan", "render"]
RECORDING = PIPELINE[: PIPELINE.index("import")]
MAY_INCLUDE = {folder: PIPELINE[: place + 1] for place, folder in enumerate(PIPELINE)} | {
    "recorder": ["recorder", *RECORDING],
    "api": ["api", "monitors", "recorder", *RECORDING],
    "report": ["report", *PIPELINE, "api/report_library.hpp"],
    "cli": ["cli", *PIPELINE, "sources/cuda/library.hpp"],  # doctor loads the driver as the source does
    **{folder: [folder, "support", "model/space.hpp"] for folder in ("monitors", "sources")},
    "runtime": [],
    "mpi": ["mpi", "api/released.hpp"],
}
FOLDERS = {path.name for path in (ROOT / "src").iterdir() if path.is_dir()}


def includes(folder):
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".cpp", ".hpp")]
    assert paths, folder
    pattern = re.compile(r'^\s*#\s*include\s*["<](.*?)[">]', re.MULTILINE)
    return [(str(path.relative_to(ROOT)), name) for path in paths for name in pattern.findall(path.read_text())]


def internal(folder):
    return [(path, name) for path, name in includes(folder) if name.split("/")[0] in FOLDERS or ".." in name]


def test_includes_flow_one_way():
    assert MAY_INCLUDE.keys() == FOLDERS
    for folder, allowed in MAY_INCLUDE.items():
        found = internal(f"src/{folder}")
        assert [each for each in found if each[1].split("/")[0] not in allowed and each[1] not in allowed] == []


def test_only_the_table_of_spaces_spells_a_gpu_space():
    folders = [folder for folder in FOLDERS if folder not in ("cli", "sources")]
    paths = [path for folder in folders for path in (ROOT / "src" / folder).rglob("*") if path.is_file()]
    assert [path.name for path in paths if re.search(r"[\"']cuda", path.read_text())] == ["space.cpp"]


def test_a_class_is_defined_in_one_source_file():
    files = {}
    for path in (ROOT / "src").rglob("*.cpp"):
        for name in re.findall(r"^(?:\S.* )?([A-Z]\w+)::~?\w+\(.*[{,]$", path.read_text(), re.MULTILINE):
            files.setdefault((path.relative_to(ROOT).parts[1], name), set()).add(path.name)
    assert files["ledger", "Ledger"] == {"ledger.cpp"}
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_adapters_and_examples_know_only_the_public_api():
    assert [each for folder in ("callbacks", "examples", "include", "python") for each in internal(folder)] == []


def test_public_headers_need_only_the_standard_library():
    standard = re.compile(r"layermem/.*|[a-z_]+|std[a-z]+\.h")
    assert [each for each in includes("include") if not standard.fullmatch(each[1])] == []


def test_the_ledger_has_no_clock_thread_or_file():
    impure = {
        "chrono",
        "ctime",
        "time.h",
        "thread",
        "mutex",
        "pthread.h",
        "filesystem",
        "fstream",
        "cstdio",
        "unistd.h",
    }
    assert [each for each in includes("src/ledger") if each[1] in impure] == []
