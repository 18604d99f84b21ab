# The programs that the docs quote, built against an installed Weft.

cmake_minimum_required(VERSION 3.25)
project(WeftExamples LANGUAGES CXX)

if(NOT TARGET Weft::weft)
  find_package(Weft REQUIRED)
endif()

foreach(example readme guide sharding)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE Weft::weft)
endforeach()

add_subdirectory(starter)
