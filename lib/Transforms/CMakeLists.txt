weft_add_layer(Transforms MLIR
  SOURCES ArenaLayout.cpp AssignBuffers.cpp Autodiff.cpp AxisChooser.cpp BackwardRegions.cpp
          BackwardSweep.cpp BatchDims.cpp
          BatchRoles.cpp CheckAccumulators.cpp CheckBarriers.cpp
          CheckBranches.cpp CheckCarries.cpp LiftTaps.cpp Microbatch.cpp Mismatch.cpp
          OptimizeAccumulators.cpp Vectorize.cpp WatchFinite.cpp
          CheckDivisibility.cpp Fuse.cpp InsertReshards.cpp LegalizeDots.cpp
          Materialization.cpp NarrowReshards.cpp Partition.cpp Phases.cpp PropagateShardings.cpp
          Simplify.cpp SplitReductions.cpp AttachPrologues.cpp Blocks.cpp
          Fusion/GroupFusions.cpp Fusion/HoldRows.cpp Fusion/LiveBytes.cpp
          CombineCollectives.cpp LegalizeCollectives.cpp Motion.cpp
          Fusion/ChunkLogits.cpp Fusion/LossRegion.cpp Fusion/Rows.cpp
          Fusion/PadDots.cpp Fusion/Padder.cpp
          ExpandPerDevice.cpp Provenance.cpp Replication.cpp Variance.cpp
          OrderReductions.cpp OverlapCollectives.cpp
          Anchors.cpp AssignStages.cpp Boundaries.cpp Homes.cpp NumberOps.cpp OpCosts.cpp
          Rings.cpp SetTarget.cpp SplitStages.cpp Stacks.cpp StagePrograms.cpp Sums.cpp
          Fusion/FuseAttention.cpp
          RoundActivations.cpp
          Fusion/ChooseEpilogue.cpp Fusion/Epilogue.cpp Fusion/FormMatmuls.cpp
          Fusion/Joiner.cpp Fusion/MergeDots.cpp Fusion/MinCut.cpp Fusion/ProductReads.cpp
  DEPENDS Dialect Executable)
