cmake_minimum_required(VERSION 3.25)
project(rings LANGUAGES CXX)

find_package(oarlock REQUIRED)

add_executable(rings rings.cpp)
target_link_libraries(rings PRIVATE oarlock::worker)
