# A user's project. With FULGUR_URL it fetches Fulgur, and otherwise finds it installed.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(FULGUR_URL)
  include(FetchContent)
  FetchContent_Declare(fulgur GIT_REPOSITORY ${FULGUR_URL} GIT_TAG ${FULGUR_COMMIT})
  FetchContent_MakeAvailable(fulgur)
else()
  find_package(fulgur 0.1 REQUIRED)
endif()

add_executable(first_program first_program.cpp)
target_link_libraries(first_program PRIVATE fulgur::fulgur)
