cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(oarlock VERSION ${version} LANGUAGES CXX)

option(OARLOCK_TESTS "Build the C++ tests" OFF)
option(OARLOCK_FUZZ "Build the fuzzer, which needs Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Parsing the libraries' headers once a layer, not once a file, makes a build three times quicker.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# Little here gains from -O3 but the time that it takes to compile.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# GCC reports members of moved variants and optionals as uninitialised when they are not.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-maybe-uninitialized -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

layer(os USES Threads::Threads)
layer(spec USES fmt::fmt-header-only)
target_compile_definitions(spec PRIVATE OARLOCK_VERSION="${PROJECT_VERSION}")
layer(model USES spec)
target_include_directories(model PUBLIC include)
layer(wire USES model os nlohmann_json::nlohmann_json PRIVATELY protozero)
layer(frameworks USES model)
layer(store USES wire PRIVATELY protozero)
layer(checkpoint/format USES wire PRIVATELY xxhash)
layer(checkpoint USES checkpoint_format store)
layer(collective)
target_include_directories(collective PUBLIC include)
# Without these two the reductions' loops are not vectorised. Neither changes a result.
target_compile_options(collective PRIVATE -fopenmp-simd -fno-trapping-math)
layer(data USES model os)
# At -O2, GCC leaves the loops that convert columns scalar.
target_compile_options(data PRIVATE $<$<CONFIG:Release>:-O3>)
layer(worker USES collective checkpoint data)
layer(link USES wire PRIVATELY asio OpenSSL::SSL)
layer(package USES checkpoint)
layer(agent USES collective link frameworks package)
layer(engines USES link checkpoint)
layer(control/machine USES model)
layer(control USES control_machine engines package data)
layer(client USES checkpoint)
layer(cli USES control agent PRIVATELY CLI11::CLI11 yaml)

add_executable(oarlock src/cli/main.cpp)
target_link_libraries(oarlock PRIVATE cli)
if(SKBUILD)
  set(static_runtime -static-libstdc++ -static-libgcc)
endif()
target_link_options(oarlock PRIVATE ${static_runtime})
include(cmake/python_package.cmake)

# An installer replaces "#!python" with the interpreter that it installs for.
if(SKBUILD)
  set(interpreter python)
else()
  set(interpreter ${Python_EXECUTABLE})
endif()
configure_file(cmake/oarlock-locate.in oarlock-locate @ONLY
               FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

if(SKBUILD)
  install(TARGETS oarlock DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(PROGRAMS ${PROJECT_BINARY_DIR}/oarlock-locate DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()

if(OARLOCK_FUZZ)
  add_executable(fuzz_parsers tests/fuzz/parsers.cpp)
  target_link_libraries(fuzz_parsers PRIVATE checkpoint link -fsanitize=fuzzer)
elseif(OARLOCK_TESTS)
  # Compiled here too, so that the linters see it.
  add_library(fuzz_parsers OBJECT tests/fuzz/parsers.cpp)
  target_link_libraries(fuzz_parsers PRIVATE checkpoint link)
endif()

if(OARLOCK_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
