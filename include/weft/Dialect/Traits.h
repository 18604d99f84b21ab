// The traits of ops, which Interfaces.td describes.

#ifndef WEFT_DIALECT_TRAITS_H
#define WEFT_DIALECT_TRAITS_H

#include "mlir/IR/OpDefinition.h"

namespace weft::ir::trait {

template <class Op>
class Annotation : public mlir::OpTrait::TraitBase<Op, Annotation> {};
template <class Op>
class Bilinear : public mlir::OpTrait::TraitBase<Op, Bilinear> {};
template <class Op>
class KeepsPartialSums : public mlir::OpTrait::TraitBase<Op, KeepsPartialSums> {
};
template <class Op>
class Kernel : public mlir::OpTrait::TraitBase<Op, Kernel> {};
template <class Op>
class Placeholder : public mlir::OpTrait::TraitBase<Op, Placeholder> {};
template <class Op>
class StageExchange : public mlir::OpTrait::TraitBase<Op, StageExchange> {};
template <class Op>
class ViewLike : public mlir::OpTrait::TraitBase<Op, ViewLike> {};

} // namespace weft::ir::trait

#endif // WEFT_DIALECT_TRAITS_H
