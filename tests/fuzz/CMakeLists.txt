# The readers once more, with sanitizers and libFuzzer's instrumentation. Only `make fuzz` builds this.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  file(GLOB readers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/base/*.cpp ${PROJECT_SOURCE_DIR}/src/state/*.cpp
       ${PROJECT_SOURCE_DIR}/src/storage/*.cpp ${PROJECT_SOURCE_DIR}/src/http/*.cpp ${PROJECT_SOURCE_DIR}/src/port/*.cpp ${PROJECT_SOURCE_DIR}/src/formats/pickle.cpp
       ${PROJECT_SOURCE_DIR}/src/formats/zip.cpp)
  list(APPEND readers ${PROJECT_SOURCE_DIR}/src/config/from_value.cpp ${PROJECT_SOURCE_DIR}/src/config/json.cpp)
  set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_library(fuzzed_readers OBJECT EXCLUDE_FROM_ALL ${readers})
  add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
  foreach(target IN ITEMS fuzzed_readers fuzzer)
    fulgur_target(${target})
    target_compile_options(${target} PRIVATE -O1 -gline-tables-only ${sanitize})
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${target} PRIVATE fulgur_json torch ZLIB::ZLIB)
  endforeach()
  set_target_properties(fuzzed_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(fuzzer PRIVATE fuzzed_readers)
  target_link_options(fuzzer PRIVATE ${sanitize})
endif()
