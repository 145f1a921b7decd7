# Torch's package warns that it misses a static Kineto, which shared builds of LibTorch have inside them.
block()
  set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
  find_package(Torch 2.11 REQUIRED)
  set(TORCH_INSTALL_PREFIX ${TORCH_INSTALL_PREFIX} PARENT_SCOPE)
  set(Torch_VERSION ${Torch_VERSION} PARENT_SCOPE)
endblock()
include(${CMAKE_CURRENT_LIST_DIR}/torch_runtime.cmake)

# LibTorch ships fmt's headers. Any other copy could clash with the one that LibTorch's own headers include.
find_path(FULGUR_FMT_INCLUDE_DIR fmt/format.h HINTS ${TORCH_INSTALL_PREFIX}/include DOC "LibTorch's fmt" REQUIRED)
