# The examples of a release, as the programs NAME_RELEASE. READERS are the files that they share.
function(release_examples release)
  cmake_parse_arguments(PARSE_ARGV 1 the "" "" "EXAMPLES;READERS")
  list(TRANSFORM the_READERS PREPEND ${release}/examples/)
  add_library(readers_${release} STATIC ${the_READERS})
  fulgur_user(readers_${release})
  target_compile_definitions(readers_${release} INTERFACE DIGITS_CSV="${PROJECT_SOURCE_DIR}/examples/digits/digits.csv")
  target_link_libraries(readers_${release} PUBLIC ZLIB::ZLIB)
  foreach(example IN LISTS the_EXAMPLES)
    fulgur_program(${example}_${release} ${release}/examples/${example}/main.cpp)
    target_link_libraries(${example}_${release} PRIVATE readers_${release})
  endforeach()
endfunction()

release_examples(0f99d55
  EXAMPLES char_gpt digits fashion_mnist finetune gan simulation
  READERS digits/read_digits.cpp fashion_mnist/read_idx.cpp)
release_examples(e51b0a0
  EXAMPLES char_gpt digits fashion_mnist finetune gan pinn ppo simulation
  READERS fashion_mnist/read_idx.cpp)

# They can't be changed, so neither a new warning nor clang-tidy may ask for it.
get_directory_property(targets BUILDSYSTEM_TARGETS)
set_target_properties(${targets} PROPERTIES COMPILE_WARNING_AS_ERROR OFF EXPORT_COMPILE_COMMANDS OFF)
fulgur_unoptimized(${targets})
