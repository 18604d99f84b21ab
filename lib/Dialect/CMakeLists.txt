weft_add_layer(Dialect MLIR
  SOURCES Attributes.cpp Batcher.cpp Builder.cpp Composite.cpp ControlFlow.cpp Diagnostics.cpp
          Elements.cpp FusedAttention.cpp FusionPlan.cpp HaloExchange.cpp Inference.cpp Library.cpp
          OpFacts.cpp Ops.cpp Program.cpp Provenance.cpp Resize.cpp RowPlan.cpp Scalars.cpp
          Stages.cpp Types.cpp VerifyAttributes.cpp
          Ops/Annotations.cpp Ops/Attention.cpp Ops/Collectives.cpp Ops/Composites.cpp
          Ops/Contractions.cpp Ops/ControlFlow.cpp Ops/Kernels.cpp Ops/Lookups.cpp
          Ops/Pointwise.cpp Ops/RingAttention.cpp Ops/Rules.cpp Ops/Shapes.cpp Ops/Slices.cpp
  DEPENDS Executable)
weft_add_entries(WeftDialect Library)
