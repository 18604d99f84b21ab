add_library(WeftCommandLine STATIC Arguments.cpp CommandLine.cpp Paths.cpp)
weft_configure_target(WeftCommandLine OFF)
target_include_directories(WeftCommandLine PUBLIC .)
target_link_libraries(WeftCommandLine PUBLIC WeftSupport absl::flags absl::flags_parse)
set_source_files_properties(CommandLine.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
# Apart, since weft-run links no LLVM.
add_library(WeftLlvmFailures STATIC LlvmFailures.cpp)
weft_configure_target(WeftLlvmFailures ON)
target_link_libraries(WeftLlvmFailures PUBLIC WeftCommandLine)

weft_add_tool(weft-opt MLIR SOURCES weft-opt/weft-opt.cpp DEPENDS Compiler)
weft_add_tool(weft-compile SOURCES weft-compile/weft-compile.cpp
              DEPENDS Compiler LlvmFailures)
weft_add_tool(weft-run SOURCES weft-run/weft-run.cpp DeviceFlags.cpp
              DEPENDS CpuRuntime CudaRuntime MpiRuntime CommandLine)
weft_add_tool(weft-train
  SOURCES weft-train/weft-train.cpp weft-train/Flags.cpp weft-train/Keeper.cpp
          weft-train/Notices.cpp weft-train/Outputs.cpp weft-train/Progress.cpp
          weft-train/RunRecord.cpp weft-train/Session.cpp DeviceFlags.cpp
  DEPENDS Models LlvmFailures
  LINK nlohmann_json::nlohmann_json)
weft_add_tool(bench-step SOURCES benchmarks/bench-step.cpp DEPENDS Models)
weft_add_tool(bench-matmul SOURCES benchmarks/bench-matmul.cpp LINK WeftOneDNN)
weft_add_tool(bench-peak SOURCES benchmarks/bench-peak.cpp LINK Threads::Threads)

weft_add_tool(gpu-check-pack SOURCES hardware/Cases.cpp hardware/gpu-check-pack.cpp
              DEPENDS Models CommandLine)
weft_add_tool(gpu-check-run SOURCES hardware/gpu-check-run.cpp DEPENDS CudaRuntime CommandLine)
