weft_add_tool(gpu-check-pack SOURCES Cases.cpp gpu-check-pack.cpp
              DEPENDS Models CommandLine)
weft_add_tool(gpu-check-run SOURCES gpu-check-run.cpp DEPENDS CudaRuntime CommandLine)
