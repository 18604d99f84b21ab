# The one library that users link, and how it is installed.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(layers GLOBAL PROPERTY WEFT_LAYERS)
list(TRANSFORM layers REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
add_library(weft SHARED ${objects})
add_library(Weft::weft ALIAS weft)
target_compile_features(weft PUBLIC cxx_std_20)
target_include_directories(weft PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/compat>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(weft PUBLIC ${WEFT_ABSL}
                      PRIVATE WeftMLIR WeftMPI WeftOneDNN Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(weft PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(tools weft-compile weft-opt weft-run weft-train)
set_target_properties(weft ${tools} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft EXPORT WeftTargets)
install(TARGETS ${tools})

# These headers are the API. Once one is released, it stays on the list. One that moves
# leaves a forwarding header in include/compat.
set(header_list ${PROJECT_SOURCE_DIR}/cmake/InstalledHeaders.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header_list})
file(STRINGS ${header_list} headers)
foreach(header IN LISTS headers)
  cmake_path(GET header PARENT_PATH folder)
  set(file ${PROJECT_SOURCE_DIR}/include/${header})
  if(NOT EXISTS ${file})
    set(file ${PROJECT_SOURCE_DIR}/include/compat/${header})
  endif()
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder})
endforeach()

install(FILES ${PROJECT_BINARY_DIR}/include/weft/Dialect/Ops.md
              ${PROJECT_BINARY_DIR}/include/weft/Transforms/Passes.md
        TYPE DOC)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Weft)
write_basic_package_version_file(WeftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT WeftTargets NAMESPACE Weft:: DESTINATION ${package})
install(FILES ${PROJECT_SOURCE_DIR}/cmake/WeftConfig.cmake
              ${PROJECT_BINARY_DIR}/WeftConfigVersion.cmake
        DESTINATION ${package})
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_PACKAGE_NAME weft)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
