add_library(read_idx OBJECT fashion_mnist/read_idx.cpp)
fulgur_user(read_idx)
target_link_libraries(read_idx PUBLIC ZLIB::ZLIB)

foreach(example IN ITEMS char_gpt controller digits fashion_mnist finetune gan pinn ppo simulation)
  fulgur_program(${example} ${example}/main.cpp)
endforeach()
set_property(TARGET digits gan APPEND PROPERTY COMPILE_DEFINITIONS DIGITS_CSV="${CMAKE_CURRENT_SOURCE_DIR}/digits/digits.csv")
target_link_libraries(fashion_mnist PRIVATE read_idx)
target_link_libraries(finetune PRIVATE read_idx)

# The heat solvers need MPI and Fortran, and so have a Makefile of their own.
