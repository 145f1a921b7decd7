find_package(CURL 7.68)
if(FULGUR_IMAGES)
  find_package(JPEG)
  find_package(PNG 1.6)
endif()
if(FULGUR_IMAGES AND JPEG_FOUND AND PNG_FOUND)
  set(FULGUR_WITH_IMAGES ON)
else()
  set(FULGUR_WITH_IMAGES OFF)
endif()
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# The small ones are found if they are installed, and fetched otherwise.
include(FetchContent)

# Sets `variable` to the folder that has `header`.
function(fulgur_find_headers variable header repository tag)
  find_path(${variable} ${header})
  if(${variable})
    return()
  endif()
  string(MAKE_C_IDENTIFIER ${repository} name)
  message(STATUS "${header} is not installed, so ${repository} ${tag} is fetched.")
  # A folder without a CMakeLists.txt keeps their build out of ours.
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                       SOURCE_SUBDIR include)
  FetchContent_MakeAvailable(${name})
  set(${variable} ${${name}_SOURCE_DIR}/include PARENT_SCOPE)
endfunction()

fulgur_find_headers(FULGUR_CRC_INCLUDE_DIR boost/crc.hpp boostorg/crc boost-1.91.0)
fulgur_find_headers(FULGUR_JSON_INCLUDE_DIR nlohmann/json.hpp nlohmann/json v3.12.0)
fulgur_find_headers(FULGUR_PARSER_INCLUDE_DIR boost/parser/parser.hpp boostorg/parser boost-1.91.0)
# Field names came with Boost 1.84, so the header that has them stands for the version.
fulgur_find_headers(FULGUR_PFR_INCLUDE_DIR boost/pfr/core_name.hpp boostorg/pfr boost-1.91.0)
# It needs much of Boost, and only s3:// needs it, so it is not fetched.
find_path(FULGUR_XML_INCLUDE_DIR boost/property_tree/xml_parser.hpp)

add_library(fulgur_json INTERFACE IMPORTED)
target_include_directories(fulgur_json INTERFACE ${FULGUR_JSON_INCLUDE_DIR})

find_package(yaml-cpp 0.7 QUIET)
if(NOT TARGET yaml-cpp AND NOT TARGET yaml-cpp::yaml-cpp)
  message(STATUS "yaml-cpp is not installed, so it is fetched.")
  block()
    set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
    set(CMAKE_POLICY_VERSION_MINIMUM 3.10)  # It asks for one that CMake 4 has dropped.
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(YAML_BUILD_SHARED_LIBS OFF)
    set(YAML_CPP_BUILD_TOOLS OFF)
    set(YAML_CPP_FORMAT_SOURCE OFF)
    set(YAML_CPP_INSTALL ${PROJECT_IS_TOP_LEVEL})
    FetchContent_Declare(yaml-cpp GIT_REPOSITORY https://github.com/jbeder/yaml-cpp GIT_TAG 0.8.0 GIT_SHALLOW ON SYSTEM)
    FetchContent_MakeAvailable(yaml-cpp)
    target_compile_options(yaml-cpp PRIVATE -include cstdint)  # Newer standard libraries no longer do that for it.
  endblock()
endif()
if(NOT TARGET yaml-cpp::yaml-cpp)  # 0.7 has no namespace
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

find_package(utf8proc CONFIG QUIET)
if(NOT utf8proc_FOUND)
  message(STATUS "utf8proc is not installed, so it is fetched.")
  # It is one file of C that C++ compilers take too, so it becomes a source of ours.
  FetchContent_Declare(utf8proc GIT_REPOSITORY https://github.com/JuliaStrings/utf8proc GIT_TAG v2.11.0 GIT_SHALLOW ON
                       SOURCE_SUBDIR data)
  FetchContent_MakeAvailable(utf8proc)
endif()
