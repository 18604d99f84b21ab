// The ops that keep the set of ops open. Library ops and users' ops are both made of them.

include "weft/Dialect/OpBase.td"

def Weft_CompositeOp : Weft_Op<"composite",
    [Pure, IsolatedFromAbove, SingleBlock, HasRule<["localize", "isLinearIn"]>, HasCost]> {
  let summary = "A named op, which its body defines in plain ops";
  let description = [{
    The body is the op's meaning and its default derivative, and runs wherever the op
    has no kernel. It follows the op when that is mapped, sharded or cut into
    microbatches.

    `rule` names the dimensions, as `Sharding/NamedRule.h` describes. `splits` lists the
    names that the op may be split along, which `--weft-infer-splits` finds.

    A name that starts with `weft.` belongs to a library op in `lib/Dialect/Library`,
    which takes `options`. A user's op keeps there the sizes that it was traced with, as
    `whole.NAME`. It may have a `cuda` kernel and a `host` function.
    Unless it is `unchecked`, each is compared with the body at load, within `tolerance`.

    ```mlir
    %r = weft.composite "square"(%m) rule "b d -> b d" : (tensor<2x4xf32>) -> tensor<2x4xf32> {
    ^bb0(%in: tensor<2x4xf32>):
      %out = weft.mul %in, %in : tensor<2x4xf32>
      weft.yield %out : tensor<2x4xf32>
    }
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Weft_Tensor>:$inputs, StrAttr:$rule,
                       OptionalAttr<StrArrayAttr>:$splits,
                       OptionalAttr<DictionaryAttr>:$options,
                       OptionalAttr<Weft_CudaKernel>:$cuda, UnitAttr:$host,
                       OptionalAttr<F64Attr>:$tolerance, UnitAttr:$unchecked);
  let results = (outs Variadic<Weft_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = !strconcat(
      "$callee `(` $inputs `)` `rule` $rule (`splits` $splits^)?", FunctionalType, " $region");
  let hasRegionVerifier = 1;
}

def Weft_CallOp : Weft_Op<"call", [Pure, HasCost]> {
  let summary = "The kernel that the back end knows by this name";
  let description = [{
    Lowering makes it of a composite that has a kernel. For a user's op, `options` holds
    the sizes that the rule names. `bytes`, `flops` and `product_type` are for the cost
    model, and `rule` for reports. No tensor is empty.

    ```mlir
    %r = weft.call "weft.prefix_sum"(%x) {options = {reverse = 1}, bytes = 32.0}
        : (tensor<4xf32>) -> tensor<4xf32>
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<Weft_Tensor>:$inputs,
                       OptionalAttr<DictionaryAttr>:$options,
                       OptionalAttr<Weft_CudaKernel>:$cuda, F64Attr:$bytes,
                       OptionalAttr<F64Attr>:$flops, OptionalAttr<TypeAttr>:$product_type,
                       OptionalAttr<StrAttr>:$rule);
  let results = (outs Variadic<Weft_Tensor>:$outputs);
  let assemblyFormat = !strconcat("$callee `(` $inputs `)`", FunctionalType);
  let hasVerifier = 1;
}
