find_package(GTest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_subdirectory(fuzz)
add_subdirectory(manual)
add_subdirectory(release)
add_subdirectory(driver)
# A LibTorch that has CUDA leaves no room for a second one.
if(NOT TARGET torch_cuda)
  add_subdirectory(simulator)
endif()

function(fulgur_test_suite name)
  fulgur_unoptimized(${name})
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main rapidcheck test_driver)
  target_compile_definitions(${name} PRIVATE FULGUR_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
endfunction()

# Each test of the suite gets a process of its own.
function(fulgur_add_tests suite)
  gtest_discover_tests(${suite} ${ARGN} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

# The rest is the command. Scripts take long, and so start first. One counts as skipped if unittest marks each of its
# cases with an "s".
function(fulgur_add_script name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES COST 10 SKIP_REGULAR_EXPRESSION "^s+\n-+\nRan " ENVIRONMENT
                       "FULGUR_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/programs")
endfunction()

# Each folder of unit/ goes into one suite, which is tensor_tests unless it is named here.
file(GLOB tensor_tests CONFIGURE_DEPENDS unit/*/*_test.cpp)
if(NOT TARGET fulgur_curl)
  list(FILTER tensor_tests EXCLUDE REGEX "/(mlflow_connection|mlflow_logger|s3)_test.cpp$")
endif()
if(NOT TARGET fulgur_images)
  list(FILTER tensor_tests EXCLUDE REGEX "/image_folder_test.cpp$")
endif()
macro(fulgur_move_tests suite)
  string(JOIN | folders ${ARGN})
  set(${suite} ${tensor_tests})
  list(FILTER ${suite} INCLUDE REGEX "/unit/(${folders})/[^/]+$")
  list(REMOVE_ITEM tensor_tests ${${suite}})
endmacro()
fulgur_move_tests(c_tests c)
fulgur_move_tests(plain_tests ${FULGUR_PLAIN_FOLDERS})
fulgur_move_tests(rank_tests distributed parallel sharding)
file(GLOB gpu_tests CONFIGURE_DEPENDS gpu/*_test.cpp)

fulgur_plain_program(plain_tests ${plain_tests})
target_link_libraries(plain_tests PRIVATE yaml-cpp::yaml-cpp)
fulgur_test_suite(plain_tests)
foreach(suite IN ITEMS c_tests gpu_tests rank_tests tensor_tests)
  fulgur_program(${suite} ${${suite}})
  fulgur_test_suite(${suite})
endforeach()
target_link_libraries(c_tests PRIVATE fulgur::c)
foreach(suite IN ITEMS c_tests plain_tests rank_tests tensor_tests)
  fulgur_add_tests(${suite})
endforeach()

fulgur_program(parity_runner parity/runner.cpp)
fulgur_unoptimized(parity_runner)
target_link_libraries(parity_runner PRIVATE fulgur_json)
target_include_directories(parity_runner PRIVATE .)
foreach(family IN ITEMS callback checkpoint ddp log loop optim precision schedule)
  add_test(NAME parity.${family}
           COMMAND Python3::Interpreter compare.py $<TARGET_FILE:parity_runner> . ${family}_
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/parity)
endforeach()

fulgur_program(convert interop/convert.cpp)
fulgur_program(read_data interop/read_data.cpp)
fulgur_unoptimized(read_data)
target_include_directories(read_data PRIVATE ${PROJECT_SOURCE_DIR}/src)
fulgur_program(export_subject interop/export_subject.cpp)
fulgur_program(resnet_logits interop/resnet_logits.cpp)
fulgur_program(score interop/score.cpp)
fulgur_plain_program(sample_host interop/sample_host.cpp)
fulgur_plain_program(logger_subject interop_loggers/logger_subject.cpp)
fulgur_plain_program(storage_subject interop_s3/storage_subject.cpp)

# It needs no MPI to build. `make test-mpi` runs it.
fulgur_program(mpi_subject mpi/failure.cpp mpi/main.cpp mpi/training.cpp)
fulgur_test_suite(mpi_subject)

# Tests of whole programs, as processes.
fulgur_program(cli_subject programs/cli_subject.cpp)
fulgur_program(audit_subject programs/audit_subject.cpp)
fulgur_program(failure_subject programs/failure_subject.cpp)
fulgur_program(first_program programs/first_program.cpp)
fulgur_program(requeue_subject programs/requeue_subject.cpp)
fulgur_unoptimized(requeue_subject)
fulgur_program(resume_subject programs/resume_subject.cpp programs/faults.cpp)
fulgur_program(sharded_subject programs/sharded_subject.cpp)
fulgur_test_suite(sharded_subject)
target_include_directories(failure_subject PRIVATE .)
target_include_directories(resume_subject PRIVATE .)
set_source_files_properties(programs/faults.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(resume_subject PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(resume_subject PRIVATE ${CMAKE_DL_LIBS})
file(GLOB program_tests CONFIGURE_DEPENDS programs/test_*.py)
foreach(script IN LISTS program_tests)
  cmake_path(GET script STEM name)
  fulgur_add_script(programs.${name} ${Python3_EXECUTABLE} -B ${script})
  # The examples take every GPU that they see.
  if(NOT name STREQUAL test_simulator)
    set_property(TEST programs.${name} APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=)
  endif()
endforeach()

include(gpu/tests.cmake)

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize=thread)
  add_executable(use_after_free unit/device/use_after_free.cpp ${PROJECT_SOURCE_DIR}/src/device/memory_cache.cpp)
  fulgur_target(use_after_free)
  target_include_directories(use_after_free PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(use_after_free PRIVATE -fsanitize=address)
  target_link_options(use_after_free PRIVATE -fsanitize=address)
  target_link_libraries(use_after_free PRIVATE torch)
  add_test(NAME MemoryCache.HidesNoUseAfterFreeFromAddressSanitizer COMMAND use_after_free)
  set_tests_properties(MemoryCache.HidesNoUseAfterFreeFromAddressSanitizer PROPERTIES
                       PASS_REGULAR_EXPRESSION "a reused block is readable.*use-after-poison")
endif()
