find_file(TORCH_VERSION_FILE share/cmake/Torch/TorchConfigVersion.cmake PATHS ${CMAKE_PREFIX_PATH} NO_DEFAULT_PATH REQUIRED)
include(${TORCH_VERSION_FILE})
