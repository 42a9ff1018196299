from pathlib import Path

from spack.package import depends_on, license, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Layermem(CMakePackage):  # type: ignore[misc]
    """A layer-level memory profiler for deep-learning training: its C and C++ libraries, and its command."""

    git = Path(__file__).resolve().parents[4].as_uri()  # the clone that holds this recipe

    license("MIT")

    version("main", branch="main")

    variant("cuda", default=False, description="Build the CUDA source")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("abseil-cpp@20220623:+shared")  # its static libraries are not position-independent
    depends_on("zlib-api")
    # For their headers alone.
    depends_on("cli11@2:", type="build")
    depends_on("nlohmann-json@3.9:", type="build")
    depends_on("xxhash@0.8:", type="build")
    depends_on("nvtx~python", type="build")
    depends_on("cuda@12.3:", type="build", when="+cuda")

    def cmake_args(self) -> list[str]:
        return [
            self.define_from_variant("LAYERMEM_CUDA", "cuda"),
            self.define("XXHASH_INCLUDE_DIR", self.spec["xxhash"].prefix.include),
        ]
