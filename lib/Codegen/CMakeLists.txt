# Every build can plan for GPUs. Only compiling their kernels needs CUDA.
set(gpu_sources GPU/CudaPrinter.cpp GPU/EpilogueCode.cpp GPU/Frame.cpp GPU/GpuGenerator.cpp
                GPU/PlanAttention.cpp GPU/PlanBuilder.cpp GPU/PlanFusion.cpp
                GPU/PlanLibraryMatmul.cpp GPU/PlanMatmul.cpp GPU/PlanSort.cpp
                GPU/RowEmitter.cpp GPU/Team.cpp GPU/ThreadEmitter.cpp GPU/TileEmitter.cpp)
if(WEFT_HAS_CUDA)
  list(APPEND gpu_sources GPU/Nvptx.cpp GPU/Nvrtc.cpp)
else()
  list(APPEND gpu_sources GPU/Absent.cpp)
endif()

weft_add_layer(Codegen MLIR
  SOURCES CodeGenerator.cpp Ports.cpp Temporaries.cpp Turns.cpp
          ElementEmitter.cpp EmitExecutable.cpp Kernels.cpp CPU/CpuGenerator.cpp
          CPU/KernelEmitter.cpp CPU/MachineCode.cpp CPU/TileEmitter.cpp EpilogueEmitter.cpp
          ${gpu_sources}
  DEPENDS Transforms
  LINK WeftCudaHeaders)

# The CUDA C++ kernels are compiled with each program, so the library holds their text.
file(GLOB kernels CONFIGURE_DEPENDS GPU/Kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(table "")
foreach(kernel IN LISTS kernels)
  cmake_path(GET kernel FILENAME name)
  file(READ ${kernel} text)
  string(APPEND table "{\"${name}\", R\"weft(${text})weft\"},\n")
endforeach()
file(CONFIGURE OUTPUT KernelSources.inc CONTENT "@table@" @ONLY)
target_include_directories(WeftCodegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
