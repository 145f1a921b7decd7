# The precompiled header of the library, which all programs reuse.
set(headers <torch/torch.h> <fmt/format.h> <fmt/ranges.h> <filesystem>)
target_precompile_headers(fulgur PRIVATE ${headers})

# clang doesn't instantiate the virtual functions of LibTorch's class templates in a precompiled header, but in every
# file that uses it, which takes seconds each time. Built on top of a first one, the header has them in it.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_GENERATOR STREQUAL Ninja)
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(fulgur_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  fulgur_target(fulgur_headers)
  target_link_libraries(fulgur_headers PRIVATE torch)
  target_precompile_headers(fulgur_headers PRIVATE ${headers})
  set_target_properties(fulgur_headers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

  # The first instantiation in the second header is what sets the others off.
  file(CONFIGURE OUTPUT instantiate.h CONTENT
       "template <class> void fulgur_instantiate() {}\ninline void fulgur_start() { fulgur_instantiate<int>(); }\n")
  target_precompile_headers(fulgur PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/instantiate.h)
  set(first ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/fulgur_headers.dir/cmake_pch.hxx.pch)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/fulgur.dir/cmake_pch.hxx.cxx PROPERTIES
                              COMPILE_FLAGS "-Xclang -include-pch -Xclang \"${first}\"" OBJECT_DEPENDS ${first})
endif()
