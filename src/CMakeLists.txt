# The folders that need no tensors. They build in seconds, and their tests don't load LibTorch.
file(GLOB plain_sources CONFIGURE_DEPENDS base/*.cpp config/*.cpp formats/*.cpp launch/*.cpp loggers/*.cpp
     sensors/*.cpp storage/*.cpp)
add_library(fulgur_plain STATIC ${plain_sources})
if(CURL_FOUND)
  set_property(SOURCE base/http.cpp PROPERTY COMPILE_DEFINITIONS FULGUR_WITH_CURL)
  target_link_libraries(fulgur_plain PRIVATE CURL::libcurl)
else()
  message(STATUS "libcurl is missing, so MLFlowLogger and s3:// will be refused.")
endif()
if(FULGUR_WITH_IMAGES)
  set_property(SOURCE formats/image_codecs.cpp PROPERTY COMPILE_DEFINITIONS FULGUR_WITH_IMAGES)
  target_link_libraries(fulgur_plain PRIVATE JPEG::JPEG PNG::PNG)
else()
  message(STATUS "Without libjpeg-turbo and libpng, ImageFolder will refuse to start.")
endif()
fulgur_target(fulgur_plain)
target_include_directories(fulgur_plain PRIVATE . PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_include_directories(fulgur_plain SYSTEM PUBLIC $<BUILD_INTERFACE:${FULGUR_PFR_INCLUDE_DIR}>
                           PRIVATE ${FULGUR_CRC_INCLUDE_DIR} ${FULGUR_PARSER_INCLUDE_DIR})
target_link_libraries(fulgur_plain PUBLIC Threads::Threads
                      PRIVATE $<BUILD_INTERFACE:fulgur_json> yaml-cpp::yaml-cpp ZLIB::ZLIB ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(REMOVE_ITEM sources ${plain_sources})
add_library(fulgur STATIC ${sources})
add_library(fulgur::fulgur ALIAS fulgur)
fulgur_target(fulgur)
target_include_directories(fulgur PRIVATE .)
target_link_libraries(fulgur PUBLIC fulgur_plain torch)
set_property(SOURCE loops/conditions.cpp PROPERTY COMPILE_DEFINITIONS FULGUR_VERSION="${PROJECT_VERSION}")
include(${PROJECT_SOURCE_DIR}/cmake/backends.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/precompile.cmake)

# The libtorch.so of PyPI's CUDA wheel exports a std::filesystem::remove_all that crashes. The first library wins.
if(TARGET torch_cuda)
  target_link_options(fulgur INTERFACE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
endif()
