weft_add_layer(Dialect MLIR
  SOURCES Ops.cpp Attributes.cpp Attention.cpp Batching.cpp Builder.cpp
          Collectives.cpp ControlFlow.cpp ControlOps.cpp Derivatives.cpp Diagnostics.cpp
          Elements.cpp Exchange.cpp Localize.cpp RingAttention.cpp
          FactorRules.cpp Folds.cpp FusedAttention.cpp FusionPlan.cpp Inference.cpp
          Program.cpp Provenance.cpp RowPlan.cpp Scalars.cpp Stages.cpp Types.cpp
          VerifyAttributes.cpp VerifyOps.cpp
  DEPENDS Sharding)
