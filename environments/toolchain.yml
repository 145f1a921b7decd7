# Everything that `make` needs, installed into .env/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Library
  - libtorch=2.14.1=cpu_mkl*
  - fast_float=8.1.0
  - libboost-headers=1.91.0
  - libcurl=8.23.0
  - libdeflate=1.26
  - libhwy=1.4.0
  - libjpeg-turbo=3.2.0
  - libparquet=25.0.0=*cpu
  - libpng=1.6.59
  - libutf8proc=2.11.0
  - nlohmann_json=3.12.0
  - onednn=3.13.4
  - pugixml=1.15
  - yaml-cpp=0.8.0
  - zlib=1.3.2
  # Toolchain
  - ccache=4.14
  - clangxx=22.1.0
  - cmake=4.4.4
  - libstdcxx-devel_linux-64=16.2.0
  - mold=2.40.4
  - ninja=1.13.2
  # Tests
  - cuda-nvml-dev=13.2.51
  - gmock=1.17.0
  - gtest=1.17.0
  - python=3.13
  - rapidcheck=2023.4.13
  # Linters
  - clang-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9
