# All that layermem needs to build, from conda-forge. What it builds runs outside the environment too, on glibc 2.28
# or later. See docs/how-to/install.md.
name: layermem
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=12
  - sysroot_linux-64=2.28
  - cmake>=3.26
  - ninja
  - ccache
  - python=3.11
  - pip
  - libabseil-static=20220623
  - cli11
  - nlohmann_json
  - xxhash
  - zlib
