// All the ops. Shapes never broadcast implicitly, and dtypes never mix.

include "weft/Dialect/AnnotationOps.td"
include "weft/Dialect/CompositeOps.td"
include "weft/Dialect/ContractionOps.td"
include "weft/Dialect/ControlOps.td"
include "weft/Dialect/LayoutOps.td"
include "weft/Dialect/LocalOps.td"
include "weft/Dialect/PointwiseOps.td"
include "weft/Dialect/StageOps.td"
