# The example, and a program that makes the other calls, both built as a user would build them.
cmake_minimum_required(VERSION 3.25)
project(cpp_worker LANGUAGES CXX)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(../../examples/cpp example)

find_package(oarlock REQUIRED)
add_executable(calls calls.cpp)
target_link_libraries(calls PRIVATE oarlock::worker)
