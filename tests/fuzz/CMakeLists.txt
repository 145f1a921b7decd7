# The parsers once more, with sanitizers and libFuzzer's instrumentation. All else comes from the library as it is.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Each is looked for in all of src/.
  set(parsers
      arrays chosen_cells config/* csv csv_layout event_file gzip input json_rows loaded_model metrics_file npy numbers
      numerals orientation parquet_footer pickle protobuf pt2_* records size_expression slurm state/* summaries table_file
      table_formats typed_columns zip)
  list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0.cpp")
  file(GLOB_RECURSE parsers CONFIGURE_DEPENDS ${parsers})
  list(APPEND parsers ../../tools/audit_log.cpp ../../tools/plot/curves.cpp ../../tools/plot/python.cpp)
  get_target_property(libraries fulgur_plain LINK_LIBRARIES)
  set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_library(fuzzed_parsers OBJECT EXCLUDE_FROM_ALL ${parsers})
  set_target_properties(fuzzed_parsers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cpp)
  foreach(target IN ITEMS fuzzed_parsers fuzzer)
    fulgur_target(${target})
    target_compile_options(${target} PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitize})
    target_include_directories(${target} PRIVATE .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tools)
    target_link_libraries(${target} PRIVATE fulgur::fulgur ${libraries})
  endforeach()
  target_include_directories(fuzzed_parsers SYSTEM PRIVATE $<TARGET_PROPERTY:fulgur_plain,INCLUDE_DIRECTORIES>)
  target_compile_definitions(fuzzer PRIVATE FULGUR_TESTS="${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(fuzzer PRIVATE fuzzed_parsers)
  target_link_options(fuzzer PRIVATE ${sanitize})
endif()
