# How the library, its headers and the tools are installed.

include(CMakePackageConfigHelpers)

set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(weft ${WEFT_TOOLS} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft EXPORT WeftTargets)
install(TARGETS ${WEFT_TOOLS})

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
