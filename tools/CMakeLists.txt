add_subdirectory(CommandLine)

weft_add_tool(weft-opt MLIR SOURCES weft-opt/weft-opt.cpp DEPENDS Compiler)
weft_add_tool(weft-compile SOURCES weft-compile/weft-compile.cpp
              DEPENDS Search CommandLine)
weft_add_tool(weft-run SOURCES weft-run/weft-run.cpp CommandLine/DeviceFlags.cpp
              DEPENDS CpuRuntime CudaRuntime MpiRuntime CommandLine)
weft_add_tool(weft-train
  SOURCES weft-train/weft-train.cpp weft-train/CheckpointManager.cpp weft-train/Flags.cpp
          weft-train/MeshFlags.cpp weft-train/Notices.cpp weft-train/Outputs.cpp
          weft-train/Progress.cpp weft-train/RecipeFlags.cpp weft-train/RunRecord.cpp
          weft-train/Session.cpp CommandLine/DeviceFlags.cpp
  DEPENDS Models CommandLine
  LINK nlohmann_json::nlohmann_json)
weft_add_tool(bench-step SOURCES benchmarks/bench-step.cpp DEPENDS Models)
weft_add_tool(bench-matmul SOURCES benchmarks/bench-matmul.cpp LINK WeftOneDNN)
weft_add_tool(bench-peak SOURCES benchmarks/bench-peak.cpp LINK Threads::Threads)
