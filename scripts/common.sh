# shellcheck shell=bash
# What the scripts share. Their own messages go to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/layermem
mkdir -p "$cache" "$root/build"

build_packages=(g++ cmake ninja-build ccache libabsl-dev libcli11-dev nlohmann-json3-dev libxxhash-dev
  zlib1g-dev libopenmpi-dev openmpi-bin libdnnl-dev libdlib-dev)
# shellcheck disable=SC2034  # for the scripts that source this
test_packages=(libgtest-dev libgmock-dev libbenchmark-dev python3-pytest python3-pytest-xdist pkg-config valgrind
  libjemalloc2 librocksdb-dev time)

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 2
}

# stage TITLE COMMAND...: runs the command, says how long it took, and adds that to build/times.
stage() {
  local title="${0##*/} $1:"
  local TIMEFORMAT="$title %0R s, with %0U + %0S s of CPU"
  { time "${@:2}" 2>&3 3>&-; } 3>&2 2>>"$root/build/times"
  grep -F "$title" "$root/build/times" | tail -n 1 >&2
}

# one_at_a_time LOCK COMMAND...: for installs, since scripts may run side by side.
one_at_a_time() (
  exec 9>"$cache/$1.lock"
  flock 9
  "${@:2}"
)

install_packages() { one_at_a_time apt install_missing_packages "$@"; }

install_missing_packages() {
  if ! command -v dpkg-query >/dev/null; then
    say "this is not Debian, so nothing is installed; it needs the equivalents of: $*"
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "run this as root, or install: ${missing[*]}"
    sudo=(sudo)
  fi
  say "installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Lets a new checkout or build tree reuse the objects of an earlier one.
use_ccache() {
  command -v ccache >/dev/null || return 0
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export CCACHE_IGNOREOPTIONS=-std=c++20 # the wheel's newer CMake puts it elsewhere among the options
}

# configure NAME [CMAKE_OPTION]...: prepares build/NAME.
configure() {
  install_packages "${build_packages[@]}"
  use_ccache
  cmake -S "$root" -B "$root/build/$1" -G Ninja --log-level=WARNING -DLAYERMEM_EXAMPLES=ON \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:2}" >/dev/null
}

# configure_sanitized NAME SANITIZERS [CMAKE_OPTION]...
configure_sanitized() {
  configure "$1" -DLAYERMEM_SANITIZE="$2" -DLAYERMEM_TESTS=ON -DCMAKE_BUILD_TYPE=None \
    "-DCMAKE_CXX_FLAGS=-O1 -g1 -D_GLIBCXX_ASSERTIONS -Wno-deprecated-declarations" "${@:3}"
}

# The tests and the fuzzer share this build, so it is Clang's. The sanitizers' runtime is a shared library, which the
# malloc source can be preloaded in front of. OpenMP's is the system's, because libomp-22-dev would remove that one.
configure_address() {
  install_packages "${build_packages[@]}" "${test_packages[@]}" clang-22 libclang-rt-22-dev llvm-22 libomp5
  CC=clang-22 CXX=clang++-22 LDFLAGS="-shared-libsan -Wl,-rpath,$(clang-22 -print-resource-dir)/lib/linux" \
    configure_sanitized address address,undefined -DLAYERMEM_FUZZ=ON -DOpenMP_CXX_FLAGS=-fopenmp \
    -DOpenMP_CXX_LIB_NAMES=omp -DOpenMP_omp_LIBRARY="$(clang-22 -print-file-name=libomp.so.5)"
}

# build NAME [TARGET]...
build() {
  say "building in build/$1"
  ninja -C "$root/build/$1" -j "$cores" "${@:2}" >&2
}

# Lets Open MPI run any number of ranks on this one machine, as root and in containers too.
use_local_mpi() {
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
}

# Unpacks MPICH's headers and launcher into the cache. Installing them would add to the system's mpicc and mpirun.
find_mpich() {
  command -v apt-get >/dev/null || return 0
  install_packages libmpich12 libslurm38
  if one_at_a_time mpich unpack_mpich; then
    export LAYERMEM_TEST_MPICH=$cache/mpich/usr
  else
    say "MPICH cannot be downloaded, so its tests are skipped; try apt-get update"
  fi
}

unpack_mpich() {
  [[ -e $cache/mpich/complete ]] && return
  rm -rf "$cache/mpich" && mkdir "$cache/mpich" && cd "$cache/mpich" &&
    apt-get download -qq mpich libmpich-dev >&2 &&
    dpkg-deb --extract mpich_*.deb . && dpkg-deb --extract libmpich-dev_*.deb . && touch complete
}

# python_environment PIP_ARGUMENT...: sets `environment` to a cached virtual environment with those packages.
python_environment() {
  environment=$cache/venv-$(sha256sum <<<"$*" | cut -c1-12)
  install_packages python3-venv python3-dev
  one_at_a_time "${environment##*/}" fill_environment "$@"
}

fill_environment() {
  [[ -e $environment/complete ]] && return
  say "installing $* in $environment"
  /usr/bin/python3 -m venv "$environment"
  "$environment/bin/pip" install --quiet --no-compile "$@" >&2
  touch "$environment/complete"
}
unset PYTHONDONTWRITEBYTECODE # so that the few modules that are imported are compiled only once

site_packages() { echo "$environment"/lib/python3*/site-packages; }

browser_environment() {
  install_packages chromium-headless-shell fonts-inter
  python_environment playwright==1.55.0 pytest==8.4.2 pytest-xdist==3.9.0
}

pytorch_environment() {
  local requirements
  mapfile -t requirements <"$root/tests/torch/requirements.txt"
  python_environment "${requirements[@]}"
}

# Puts the other Pythons that the wheel supports at the end of PATH. Debian has only one, so this takes micromamba.
other_pythons() {
  command -v micromamba >/dev/null || return 0
  local version
  for version in 3.10 3.11 3.12 3.13 3.14; do
    [[ -x /usr/bin/python$version ]] && continue
    conda_environment "python-$version" "python=$version" || say "Python $version cannot be installed, so its test is skipped"
    PATH=$PATH:$cache/python-$version/bin
  done
}

# conda_environment NAME PACKAGE...: makes sure that the cache has it, as NAME.
conda_environment() { one_at_a_time "$1" fill_conda_environment "$@"; }

fill_conda_environment() {
  [[ -e $cache/$1/complete ]] && return
  say "installing ${*:2} in $cache/$1"
  rm -rf "${cache:?}/$1"
  "$(conda_tool)" create --quiet --yes --prefix "$cache/$1" --channel conda-forge "${@:2}" >&2 &&
    touch "$cache/$1/complete"
}

conda_tool() { type -P micromamba || type -P mamba || type -P conda || type -P "${MAMBA_EXE:-${CONDA_EXE:-}}"; }

# Sets `environment` to a cached one from environment.yml, with what builds and checks a wheel.
portable_environment() {
  environment=$cache/conda-$({ cat "$root/environment.yml" && sed '/^]/q' "$root/pyproject.toml"; } | sha256sum | cut -c1-12)
  one_at_a_time "${environment##*/}" fill_portable_environment
}

fill_portable_environment() {
  [[ -e $environment/complete ]] && return
  local tool requirements
  tool=$(conda_tool) || die "it needs micromamba, mamba or conda on PATH, for conda-forge's compiler; none needs root"
  say "installing environment.yml in $environment"
  rm -rf "$environment"
  # The licences are only in the downloaded packages, so those stay with the environment.
  CONDA_PKGS_DIRS=$cache/conda-packages CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    "$tool" env create --quiet --prefix "$environment" --file "$root/environment.yml" >&2
  mapfile -t requirements < <(sed -n '/^]/q; s/^  "\(.*\)",$/\1/p' "$root/pyproject.toml")
  "$environment/bin/python" -I -m pip install --quiet "${requirements[@]}" auditwheel patchelf >&2
  touch "$environment/complete"
}

has_cuda_toolkit() { [[ -n ${CUDA_HOME:-} || -e /usr/local/cuda/include/cudnn.h ]]; }

# Enough for the CUDA source. Without a toolkit, these are NVIDIA's small packages, of PyTorch's version.
find_cuda_headers() {
  has_cuda_toolkit && return
  python_environment "cuda-toolkit[crt,cudart,cupti,nvtx]==$(sed -n 's/^cuda-toolkit.*==//p' "$root/tests/torch/requirements.txt")"
  CUDAToolkit_ROOT=$(site_packages)
  export CUDAToolkit_ROOT
}

# Enough for the CUDA example and tests too. Without a toolkit, cuDNN and cuBLAS are those beside PyTorch.
find_cuda() {
  find_cuda_headers
  if [[ -z ${NVML_HOME:-} && ! -e ${CUDA_HOME:-/usr/local/cuda}/include/nvml.h ]]; then
    python_environment nvidia-nvml-dev==13.0.87
    NVML_HOME=$(site_packages)
    export NVML_HOME
  fi
  has_cuda_toolkit && return
  python_environment nvidia-cuda-cupti==13.0.85 # PyTorch's own CUPTI cannot name its callbacks without a driver
  STAND_IN_REAL_CUPTI=$(site_packages)/nvidia/cu13/lib/libcupti.so.13
  pytorch_environment
  CUDA_HOME=$(site_packages)
  export CUDA_HOME STAND_IN_REAL_CUPTI
}

# Once for a script and those that it calls. With the release build's compiler, ccache has most of the objects.
build_wheel() {
  pytorch_environment
  [[ -z ${wheel_is_built:-} ]] || return 0
  install_packages "${build_packages[@]}"
  use_ccache
  say "building the wheel in build/wheel"
  rm -f "$root"/build/wheel/*.whl
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$cores "$environment/bin/pip" wheel --quiet --no-build-isolation \
    --config-settings build-dir=build/wheel --wheel-dir "$root/build/wheel" "$root" >&2
  export wheel_is_built=1
}

# Sets `environment` to build/python, which has the wheel and borrows the rest from PyTorch's. Checkouts share that one.
install_wheel() {
  build_wheel
  install_wheel_beside "$environment" python
}

# install_wheel_beside ENVIRONMENT NAME [FOLDER_OF_WHEEL]: the same for any environment, in build/NAME.
install_wheel_beside() {
  local shared=$1 borrowed
  borrowed=$(environment=$shared site_packages)
  environment=$root/build/$2
  /usr/bin/python3 -m venv --clear --without-pip "$environment"
  echo "import site; site.addsitedir('$borrowed')" >"$(site_packages)/borrowed.pth"
  printf '#!/bin/bash\nexec %q %q "$@"\n' "$environment/bin/python" "$shared/bin/torchrun" >"$environment/bin/torchrun"
  chmod +x "$environment/bin/torchrun"
  "$environment/bin/python" -m pip install --quiet --ignore-installed --no-index "${3:-$root/build/wheel}"/*.whl >&2
}
