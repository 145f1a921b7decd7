# A stand-in for NVIDIA's driver: as it is today, without the newer functions, and with the simulated GPU's memory. Each has
# a folder in which it goes by the names of both real libraries, for LD_LIBRARY_PATH. Link `test_driver` to use
# support/gpus.h.
find_path(FULGUR_NVML_INCLUDE_DIR nvml.h PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include
          PATHS /usr/local/cuda DOC "NVML's header from CUDA 13 or newer, for the tests" REQUIRED)

add_library(test_driver INTERFACE)
target_compile_definitions(test_driver INTERFACE FULGUR_TEST_DRIVERS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/drivers")
foreach(age IN ITEMS current old simulated)
  set(target ${age}_driver)
  set(folder ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/drivers/${age})
  add_library(${target} MODULE cuda.cpp nvml.cpp)
  fulgur_target(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(${target} SYSTEM PRIVATE ${FULGUR_NVML_INCLUDE_DIR})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
  foreach(name IN ITEMS libcuda.so.1 libnvidia-ml.so.1)
    add_custom_command(TARGET ${target} POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:${target}> ${folder}/${name})
  endforeach()
  add_dependencies(test_driver ${target})
endforeach()
target_compile_definitions(old_driver PRIVATE FULGUR_OLD_DRIVER)
target_compile_definitions(simulated_driver PRIVATE FULGUR_SIMULATED_DRIVER)
set_target_properties(old_driver simulated_driver PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
