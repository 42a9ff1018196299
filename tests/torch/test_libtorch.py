import shutil
from pathlib import Path

import torch
from profiles import ROOT, Rank, run


def test_the_example_builds_against_the_installed_package_and_finds_each_owner():
    run("cmake", "--install", ROOT / "build/release", "--prefix", "installed")
    prefixes = f"{Path('installed').resolve()};{Path(torch.__file__).parent}"
    shutil.copytree(ROOT / "examples/libtorch", "project")
    run("cmake", "-S", "project", "-B", "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefixes}")
    run("cmake", "--build", "built", "-j2")
    assert "net.hidden" in run("built/train").stdout
    profile, hidden, head = Rank(), 513 * 2048 * 4, 2049 * 10 * 4
    most = profile["net.hidden"]["max"]
    assert (most["weight"], most["gradient"], most["activation"]) == (hidden, hidden, 256 * 2048 * 4)
    assert (profile["net.head"]["type"], profile["net.head"]["max"]["gradient"]) == ("Linear", head)
    assert profile["(optimizer)"]["max"]["optimizer_state"] == hidden + head
    assert (profile.steps, profile.calls("net.head")) == (3, {"forward": 3, "backward": 3})
    blocks = [each for each in profile.host["blocks_at_peak"] if each["layer"] == "net.hidden" and each["shape"]]
    made = {(each["role"], each["operator"], *each["shape"]) for each in blocks}
    assert made >= {("weight", "aten::empty", 2048, 512), ("gradient", "aten::mm", 2048, 512)}
