weft_add_layer(Codegen MLIR
  SOURCES EmitExecutable.cpp CPU/ElementEmitter.cpp CPU/KernelEmitter.cpp
          CPU/KernelSet.cpp CPU/MachineCode.cpp
  DEPENDS Transforms)
