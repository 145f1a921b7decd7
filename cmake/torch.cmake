# Torch's package warns that it misses a static Kineto, which shared builds of LibTorch have inside them.
block()
  set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
  find_package(Torch REQUIRED)
  set(TORCH_INSTALL_PREFIX ${TORCH_INSTALL_PREFIX} PARENT_SCOPE)
  set(Torch_VERSION ${Torch_VERSION} PARENT_SCOPE)
endblock()
include(${CMAKE_CURRENT_LIST_DIR}/torch_runtime.cmake)

# The range that scripts/test_torch.sh tries.
block()
  set(oldest 2.11)
  set(newest 2.16)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" release "${Torch_VERSION}")
  set(found "${TORCH_INSTALL_PREFIX} has LibTorch ${Torch_VERSION}, and Fulgur knows ${oldest} to ${newest}.")
  if(release VERSION_LESS oldest)
    message(FATAL_ERROR "${found} Install a newer one, and name it in CMAKE_PREFIX_PATH.")
  elseif(release VERSION_GREATER newest)
    message(WARNING "${found} If src/libtorch/ doesn't compile or tests fail, use ${newest} or a newer Fulgur.")
  endif()
endblock()

# LibTorch ships fmt's headers. Any other copy could clash with the one that LibTorch's own headers include.
find_path(FULGUR_FMT_INCLUDE_DIR fmt/format.h HINTS ${TORCH_INSTALL_PREFIX}/include DOC "LibTorch's fmt" REQUIRED)
