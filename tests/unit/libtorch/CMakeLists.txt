# The library that tests/interop/test_python_host.py loads into Python.
add_library(python_guest SHARED python_guest.cpp)
fulgur_user(python_guest)
fulgur_unoptimized(python_guest)
target_include_directories(python_guest PRIVATE ../.. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(python_guest PRIVATE GTest::gmock test_driver)
target_compile_definitions(python_guest PRIVATE FULGUR_TESTS="${PROJECT_SOURCE_DIR}/tests")
set_target_properties(python_guest PROPERTIES DEFINE_SYMBOL "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
