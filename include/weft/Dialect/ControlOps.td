// Ops that hold regions, and the barrier. Regions use outer values directly.
//
// The verifiers let the types that flow together differ, so that a faulty program
// is still IR, in which a check can look for the cause.

#ifndef WEFT_DIALECT_CONTROLOPS_TD
#define WEFT_DIALECT_CONTROLOPS_TD

include "weft/Dialect/OpBase.td"

class Weft_RegionOp<string mnemonic, string text, list<Trait> traits = []>
    : Weft_Op<mnemonic, !listconcat([RecursiveMemoryEffects, SingleBlock], traits)> {
  let summary = text;
  let results = (outs Variadic<Weft_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

defvar HasEdges = DeclareOpInterfaceMethods<DataFlowOpInterface>;

def Weft_YieldOp : Weft_Op<"yield", [Pure, Terminator]> {
  let summary = "The results of a region";
  let description = [{
    ```mlir
    %r = weft.remat : () -> tensor<4xf32> {
      weft.yield %x : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{ /* Yields nothing. */ }]>];
}

def Weft_ScanOp : Weft_RegionOp<"scan", "A loop over the first dimension of `xs`",
    [AttrSizedOperandSegments, HasEdges]> {
  let description = [{
    The body takes the carries and a slice of each of `xs`. It yields the next
    carries, and then values that are stacked. The results are the last carries
    and the stacks.

    ```mlir
    %r = weft.scan 2 carry(%x) over(%m) : (tensor<4xf32>, tensor<2x4xf32>) -> tensor<4xf32> {
    ^bb0(%total: tensor<4xf32>, %row: tensor<4xf32>):
      %next = weft.add %total, %row : tensor<4xf32>
      weft.yield %next : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$inits, Variadic<Weft_Tensor>:$xs,
                       Weft_Dim:$length, UnitAttr:$reverse);
  let assemblyFormat = !strconcat(
      "$length (`reverse` $reverse^)? `carry` `(` $inits `)` `over` `(` $xs `)`",
      FunctionalType, " $region");
  let hasCanonicalizeMethod = 1;
}

def Weft_WhileOp : Weft_RegionOp<"while",
    "Repeats its body while the first carry, a bool scalar, is true", [HasEdges]> {
  let description = [{
    ```mlir
    %r:2 = weft.while carry(%go, %s) : (tensor<i1>, tensor<f32>) -> (tensor<i1>, tensor<f32>) {
    ^bb0(%running: tensor<i1>, %value: tensor<f32>):
      %next = weft.sqrt %value : tensor<f32>
      %again = weft.compare lt, %next, %value : tensor<f32>
      weft.yield %again, %next : tensor<i1>, tensor<f32>
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$inits);
  let assemblyFormat = !strconcat("`carry` `(` $inits `)`", FunctionalType, " $region");
}

def Weft_SwitchOp : Weft_RegionOp<"switch",
    "Runs the branch at `index`, clamped to those that there are", [HasEdges]> {
  let description = [{
    ```mlir
    %r = weft.switch %i : (tensor<i32>) -> tensor<4xf32> {
      weft.yield %x : tensor<4xf32>
    }, {
      weft.yield %y : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins 0DTensorOf<[I32]>:$index);
  let regions = (region VariadicRegion<SizedRegion<1>>:$branches);
  let assemblyFormat = !strconcat("$index", FunctionalType, " $branches");
  let hasCanonicalizeMethod = 1;
}

def Weft_BarrierOp : Weft_Op<"barrier",
    [Pure, ViewLike, HasEdges, HasDerivative, Batchable]> {
  let summary = "Its operands, of any types; no pass moves or merges work across it";
  let description = [{
    ```mlir
    %r:2 = weft.barrier(%x, %n) : (tensor<4xf32>, tensor<4xi32>) -> (tensor<4xf32>, tensor<4xi32>)
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$inputs);
  let results = (outs Variadic<Weft_Tensor>:$outputs);
  let assemblyFormat = !strconcat("`(` $inputs `)`", FunctionalType);
}

def Weft_RematOp : Weft_RegionOp<"remat",
    "Its body, which a gradient computes again rather than store", [Placeholder]> {
  let description = [{
    The results of dots are stored if `keep_dots`, and so are the `weft.name` ops
    that `keep` lists.

    ```mlir
    %r = weft.remat : () -> tensor<4xf32> {
      %e = weft.exp %x : tensor<4xf32>
      weft.yield %e : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins UnitAttr:$keep_dots, DefaultValuedAttr<StrArrayAttr, "{}">:$keep);
  let assemblyFormat = !strconcat(FunctionalType, " $region");
}

def Weft_MapOp : Weft_RegionOp<"map",
    "Its body for every slice of `xs` at once, with the results stacked", [Placeholder]> {
  let description = [{
    ```mlir
    %r = weft.map 2 over(%m) : (tensor<2x4xf32>) -> tensor<2x4xf32> {
    ^bb0(%row: tensor<4xf32>):
      %sum = weft.add %row, %x : tensor<4xf32>
      weft.yield %sum : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$xs, Weft_Dim:$length);
  let assemblyFormat = !strconcat("$length `over` `(` $xs `)`", FunctionalType, " $region");
}

def Weft_PerDeviceOp : Weft_RegionOp<"per_device",
    "Its body for each device along one mesh axis", [Placeholder]> {
  let description = [{
    The body takes the device's part of each input along the dimension in `splits`,
    and its yields are joined along those in `joins`. -1 stands for a value that is
    the same on every device. The body may hold collectives over the axis.

    ```mlir
    %r = weft.per_device x(%x) splits [0] joins [-1] : (tensor<4xf32>) -> tensor<2xf32> {
    ^bb0(%part: tensor<2xf32>):
      %sum = weft.all_reduce sum %part over x : tensor<2xf32> -> tensor<2xf32>
      weft.yield %sum : tensor<2xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Tensor>:$inputs, Weft_Axes:$axes,
                       DenseI64ArrayAttr:$splits, DenseI64ArrayAttr:$joins);
  let assemblyFormat = !strconcat(
      "custom<Bare>($axes) `(` $inputs `)` `splits` $splits `joins` $joins", FunctionalType,
      " $region");
}

def Weft_CustomVjpOp : Weft_RegionOp<"custom_vjp",
    "`values`, whose body turns their cotangents into those of `inputs`",
    [Placeholder, AttrSizedOperandSegments]> {
  let description = [{
    ```mlir
    %rounded = weft.round %x : tensor<4xf32>
    %r = weft.custom_vjp(%rounded) by(%x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%cotangent: tensor<4xf32>):
      weft.yield %cotangent : tensor<4xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Weft_Floats>:$values, Variadic<Weft_Floats>:$inputs);
  let assemblyFormat = !strconcat("`(` $values `)` `by` `(` $inputs `)`", FunctionalType, " $region");
}

#endif // WEFT_DIALECT_CONTROLOPS_TD
