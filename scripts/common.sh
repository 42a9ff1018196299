# shellcheck shell=bash
# What the scripts share. Their own messages go to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)

build_packages=(g++ cmake ninja-build ccache libabsl-dev libcli11-dev nlohmann-json3-dev libprotozero-dev libxxhash-dev
  libopenmpi-dev openmpi-bin libdnnl-dev)
# shellcheck disable=SC2034  # for the scripts that source this
test_packages=(libgtest-dev libgmock-dev libbenchmark-dev python3-pytest python3-pytest-xdist pkg-config valgrind
  libjemalloc2 libmpich12 librocksdb-dev time)

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 2
}

# Installs those of the Debian packages that are missing.
install_packages() {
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
}

# configure NAME [CMAKE_OPTION]...: prepares build/NAME.
configure() {
  install_packages "${build_packages[@]}"
  use_ccache
  cmake -S "$root" -B "$root/build/$1" -G Ninja --log-level=WARNING -DLAYERMEM_EXAMPLES=ON \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:2}" >/dev/null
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

# python_environment PIP_ARGUMENT...: sets `environment` to a cached virtual environment with those packages.
python_environment() {
  install_packages python3-venv python3-dev
  environment=${XDG_CACHE_HOME:-$HOME/.cache}/layermem/venv-$(sha256sum <<<"$*" | cut -c1-12)
  [[ -e $environment/complete ]] && return
  say "installing $* in $environment"
  /usr/bin/python3 -m venv "$environment"
  "$environment/bin/pip" install --quiet "$@" >&2
  touch "$environment/complete"
}

browser_environment() {
  install_packages chromium-headless-shell fonts-inter
  python_environment playwright==1.55.0 pytest==8.4.2
}

pytorch_environment() {
  local requirements
  mapfile -t requirements <"$root/tests/torch/requirements.txt"
  python_environment "${requirements[@]}"
}

# Without a toolkit that has cuDNN, NVIDIA's packages beside PyTorch serve as one. Neither need have NVML's header.
find_cuda() {
  if [[ -z ${NVML_HOME:-} && ! -e ${CUDA_HOME:-/usr/local/cuda}/include/nvml.h ]]; then
    python_environment nvidia-nvml-dev==13.0.87
    NVML_HOME=$(echo "$environment"/lib/python3*/site-packages)
    export NVML_HOME
  fi
  [[ -n ${CUDA_HOME:-} || -e /usr/local/cuda/include/cudnn.h ]] && return
  python_environment nvidia-cuda-cupti==13.0.85 # PyTorch's own CUPTI cannot name its callbacks without a driver
  STAND_IN_REAL_CUPTI=$(echo "$environment"/lib/python3*/site-packages/nvidia/cu13/lib/libcupti.so.13)
  pytorch_environment
  CUDA_HOME=$(echo "$environment"/lib/python3*/site-packages)
  export CUDA_HOME STAND_IN_REAL_CUPTI
}

build_wheel() {
  install_packages "${build_packages[@]}"
  pytorch_environment
  use_ccache
  say "building the wheel in build/wheel"
  rm -f "$root"/build/wheel/*.whl
  "$environment/bin/pip" wheel --quiet --no-build-isolation --config-settings build-dir=build/wheel \
    --wheel-dir "$root/build/wheel" "$root" >&2
}

# Beside PyTorch.
install_wheel() {
  build_wheel
  "$environment/bin/pip" install --quiet --force-reinstall "$root"/build/wheel/*.whl >&2
}
