find_package(Crc32c 1.1 REQUIRED)
find_package(CURL 7.68 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
# Torch's package warns that it misses a static Kineto, which shared builds of LibTorch have inside them.
block()
  set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
  find_package(Torch 2.11 REQUIRED)
  set(TORCH_INSTALL_PREFIX ${TORCH_INSTALL_PREFIX} PARENT_SCOPE)
  set(Torch_VERSION ${Torch_VERSION} PARENT_SCOPE)
endblock()
find_package(yaml-cpp 0.7 REQUIRED)
if(NOT TARGET yaml-cpp::yaml-cpp)  # 0.7 has no namespace
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# Field names came with Boost 1.84, so the header that has them stands for the version.
find_path(FULGUR_PFR_INCLUDE_DIR boost/pfr/core_name.hpp DOC "Boost.PFR 1.84 or newer" REQUIRED)

# LibTorch ships fmt's headers. Any other copy could clash with the one that LibTorch's own headers include.
find_path(FULGUR_FMT_INCLUDE_DIR fmt/format.h HINTS ${TORCH_INSTALL_PREFIX}/include DOC "LibTorch's fmt" REQUIRED)
