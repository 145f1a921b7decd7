# The settings that all of the project's own targets share.
function(fulgur_target name)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_compile_definitions(${name} PRIVATE FMT_HEADER_ONLY)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wconversion -Wno-sign-conversion)
  target_include_directories(${name} SYSTEM PRIVATE ${FULGUR_FMT_INCLUDE_DIR})
  # With CMAKE_UNITY_BUILD, each folder is compiled as one file.
  set_target_properties(${name} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${name} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder})
  endforeach()
endfunction()

# A program that uses the private headers of the folders without LibTorch.
function(fulgur_plain_program name)
  add_executable(${name} ${ARGN})
  fulgur_target(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE fulgur_plain)
endfunction()

# A target that includes LibTorch. All of them reuse the library's one precompiled header.
function(fulgur_user name)
  fulgur_target(${name})
  target_link_libraries(${name} PRIVATE fulgur::fulgur)
  # A precompiled header fits only code with the same flags, and programs otherwise get -fPIE.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  target_precompile_headers(${name} REUSE_FROM fulgur)
endfunction()

function(fulgur_program name)
  add_executable(${name} ${ARGN})
  fulgur_user(${name})
endfunction()

# For code whose speed doesn't matter: it compiles a third faster. clang would refuse the precompiled header just
# because that was made with optimization.
function(fulgur_unoptimized)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    foreach(name IN LISTS ARGN)
      target_compile_options(${name} PRIVATE -O0 "SHELL:-Xclang -fno-validate-pch")
    endforeach()
  endif()
endfunction()
