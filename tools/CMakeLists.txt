weft_add_tool(weft-opt MLIR SOURCES weft-opt/weft-opt.cpp DEPENDS Transforms)
