cmake_minimum_required(VERSION 3.25)
project(Starter LANGUAGES CXX)

if(NOT TARGET Weft::weft)
  find_package(Weft REQUIRED)
endif()
add_executable(starter main.cpp)
target_link_libraries(starter PRIVATE Weft::weft)
