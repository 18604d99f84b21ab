# What a wheel holds beside the Python files: weft/_core, weft/lib and weft/bin.

# jaxlib has an LLVM and an MLIR of its own. The library shows none of its copies' symbols,
# nor what it instantiated from their headers.
file(CONFIGURE OUTPUT exports.map CONTENT "{ local: _Z*4mlir*; _Z*4llvm*; };")
target_link_options(weft PRIVATE LINKER:--exclude-libs,ALL,--gc-sections,--no-undefined
                    LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map)
foreach(tool IN LISTS WEFT_TOOLS)
  target_link_options(${tool} PRIVATE LINKER:--gc-sections)
endforeach()

set_target_properties(${WEFT_TOOLS} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(weft _core ${WEFT_TOOLS} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _core DESTINATION weft)
install(TARGETS weft DESTINATION weft/lib)
install(TARGETS ${WEFT_TOOLS} DESTINATION weft/bin)
install(FILES python/_weft_tools.py DESTINATION .)
