weft_add_layer(Dialect MLIR
  SOURCES Attention.cpp Attributes.cpp Batching.cpp Builder.cpp Collectives.cpp ControlFlow.cpp
          ControlOps.cpp Derivatives.cpp Diagnostics.cpp Elements.cpp Exchange.cpp FactorRules.cpp
          Folds.cpp FusedAttention.cpp FusionPlan.cpp Inference.cpp Localize.cpp Ops.cpp Program.cpp
          Provenance.cpp RingAttention.cpp RowPlan.cpp Scalars.cpp Stages.cpp Types.cpp
          VerifyAttributes.cpp VerifyOps.cpp
  DEPENDS Hardware Schedule)
