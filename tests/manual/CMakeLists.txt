# The manual's code. tests/programs/test_manual.py runs the whole programs.
file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${PROJECT_SOURCE_DIR}/README.md)
execute_process(COMMAND ${Python3_EXECUTABLE} scripts/extract_snippets.py . ${CMAKE_CURRENT_BINARY_DIR}/snippets
                WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)

# As system headers, so that a fragment may leave its results unused.
include_directories(SYSTEM ${CMAKE_CURRENT_BINARY_DIR}/snippets)

add_library(manual_fragments OBJECT fragments.cpp)
fulgur_user(manual_fragments)
fulgur_program(manual_readme readme.cpp)
fulgur_program(manual_tutorial tutorial.cpp)
