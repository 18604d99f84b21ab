weft_add_layer(Trace MLIR
  SOURCES Attention.cpp Context.cpp Creation.cpp Einsum.cpp Grad.cpp Indexing.cpp
          Jit.cpp Layout.cpp Math.cpp Numbers.cpp Placement.cpp Promotion.cpp
          Random.cpp Reductions.cpp ShardingPolicy.cpp Site.cpp Tensor.cpp
          TracedProgram.cpp Tracer.cpp Tree.cpp ExtraResults.cpp Labels.cpp
          Collectives.cpp Regions.cpp ShardMap.cpp Sorting.cpp
          LayoutBounds.cpp LayoutSearch.cpp LayoutSpace.cpp
  DEPENDS Compiler CpuRuntime CudaRuntime MpiRuntime
  LINK Threads::Threads)
