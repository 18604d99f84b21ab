weft_add_layer(Trace MLIR
  SOURCES Context.cpp ExtraResults.cpp Imported.cpp Jit.cpp Numbers.cpp Placement.cpp
          Promotion.cpp ShardingPolicy.cpp Site.cpp Tensor.cpp TracedProgram.cpp Tracer.cpp Tree.cpp
          Ops/Attention.cpp Ops/Collectives.cpp Ops/Convolution.cpp Ops/Creation.cpp
          Ops/CustomOp.cpp Ops/Einsum.cpp Ops/Grad.cpp Ops/Indexing.cpp Ops/Labels.cpp
          Ops/Layout.cpp Ops/Math.cpp Ops/RaggedDot.cpp Ops/Random.cpp Ops/Reductions.cpp
          Ops/Regions.cpp Ops/ShardMap.cpp Ops/Sorting.cpp
  DEPENDS Compiler CpuRuntime CudaRuntime MpiRuntime
  LINK Threads::Threads)
