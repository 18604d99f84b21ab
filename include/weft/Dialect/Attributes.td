// The dialect and its attributes.

#ifndef WEFT_DIALECT_ATTRIBUTES_TD
#define WEFT_DIALECT_ATTRIBUTES_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Weft_Dialect : Dialect {
  let name = "weft";
  let cppNamespace = "::weft::ir";
  let summary = "Tensor programs on a mesh of devices";
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributes();
    std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef name) const override;
  }];
}

// Wraps a value from the layers below. Ops take and return the value itself.
class Weft_Wrapper<string name, string attrMnemonic, string type, string text>
    : AttrDef<Weft_Dialect, name> {
  let mnemonic = attrMnemonic;
  let summary = text;
  let parameters = (ins AttrParameter<type, "", "const " # type # " &">:$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = type;
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall =
      "::weft::ir::" # name # "Attr::get($_builder.getContext(), $0)";
}

def Weft_Mesh : Weft_Wrapper<"Mesh", "mesh", "::weft::Mesh",
                             "devices along named axes">;
def Weft_Sharding : Weft_Wrapper<"Sharding", "sharding", "::weft::PartitionSpec",
                                 "the mesh axes that split each dimension">;
def Weft_Axes : Weft_Wrapper<"Axes", "axes", "::weft::AxisNames",
                             "mesh axes, major first">;
def Weft_Combiner : Weft_Wrapper<"Combiner", "combiner", "::weft::Combiner",
                                 "sum, product, min, max or replace">;

// Not a location, whose alias the printer would define too late for an argument.
def Weft_Origin : AttrDef<Weft_Dialect, "Origin"> {
  let mnemonic = "origin";
  let summary = "the rule that sharded a dimension, and where it was written";
  let parameters = (ins StringRefParameter<>:$rule, StringRefParameter<>:$file,
                        "unsigned":$line, "unsigned":$column);
  let assemblyFormat = "`<` $rule `at` $file `:` $line `:` $column `>`";
}

def Weft_Pipeline : AttrDef<Weft_Dialect, "Pipeline"> {
  let mnemonic = "pipeline";
  let summary = "the mesh axis of the stages, their schedule, and their chunks if interleaved";
  let parameters = (ins StringRefParameter<>:$axis, StringRefParameter<>:$schedule,
                        DefaultValuedParameter<"int64_t", "2">:$chunks);
  let assemblyFormat = "`<` $axis $schedule (`chunks` $chunks^)? `>`";
}

def Weft_Target : AttrDef<Weft_Dialect, "Target"> {
  let mnemonic = "target";
  let summary = "the device that a program is lowered for";
  let description = [{
    The architecture is "cpu", or the oldest GPU that the kernels run on. A GPU's
    kernels are sized to fill `multiprocessors`, and a block takes at most `shared`
    bytes of shared memory: `#weft.target<"sm_80" multiprocessors 132 shared 101376>`.
  }];
  let parameters = (ins StringRefParameter<>:$architecture,
                        DefaultValuedParameter<"int64_t", "0">:$multiprocessors,
                        DefaultValuedParameter<"int64_t", "0">:$sharedBytes);
  let assemblyFormat = [{
    `<` $architecture (`multiprocessors` $multiprocessors^)? (`shared` $sharedBytes^)? `>`
  }];
  let extraClassDeclaration = [{
    static TargetAttr cpu(::mlir::MLIRContext *context) { return get(context, "cpu", 0, 0); }
    /// Runs on every supported GPU, and is sized for an H100.
    static TargetAttr gpu(::mlir::MLIRContext *context) {
      return get(context, "sm_80", 132, 99 << 10);
    }
    bool isGpu() const { return getArchitecture() != "cpu"; }
  }];
}

def Weft_CudaKernel : AttrDef<Weft_Dialect, "CudaKernel"> {
  let mnemonic = "cuda";
  let summary = "a user's kernel in CUDA C++, and how it is launched";
  let description = [{
    `blocks` multiplies sizes of the op's rule, as in "rows d/256". `atomic` says that the
    results start as zeros, which the kernel adds to in any order.
  }];
  let parameters = (ins StringRefParameter<>:$source, StringRefParameter<>:$blocks,
                        "int64_t":$threads,
                        DefaultValuedParameter<"int64_t", "0">:$sharedBytes,
                        DefaultValuedParameter<"bool", "false">:$isAtomic);
  let assemblyFormat = [{
    `<` $source `blocks` $blocks `threads` $threads (`shared` $sharedBytes^)?
    (`atomic` $isAtomic^)? `>`
  }];
}

def Weft_NamedValue : AttrDef<Weft_Dialect, "NamedValue"> {
  let mnemonic = "named_value";
  let summary = "the sharding of a value with a name, and its reasons";
  let parameters = (ins StringRefParameter<>:$name, "::mlir::RankedTensorType":$type,
                        "ShardingAttr":$sharding,
                        OptionalArrayRefParameter<"OriginAttr">:$origins);
  let assemblyFormat = "`<` $name `:` qualified($type) $sharding (`by` $origins^)? `>`";
}

def Weft_Predicate : I32EnumAttr<"Predicate", "a comparison", [
    I32EnumAttrCase<"EQ", 0, "eq">, I32EnumAttrCase<"NE", 1, "ne">,
    I32EnumAttrCase<"LT", 2, "lt">, I32EnumAttrCase<"LE", 3, "le">,
    I32EnumAttrCase<"GT", 4, "gt">, I32EnumAttrCase<"GE", 5, "ge">]> {
  let cppNamespace = "::weft::ir";
}

def Weft_Space : I32EnumAttr<"Space", "a kind of memory", [
    I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Output", 1, "output">,
    I32EnumAttrCase<"Arena", 2, "arena">]> {
  let cppNamespace = "::weft::ir";
  let genSpecializedAttr = 0;
}

def Weft_Buffer : AttrDef<Weft_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "an input or output by number, or an offset into the arena";
  let parameters = (ins EnumParameter<Weft_Space>:$space, "int64_t":$position,
                        OptionalArrayRefParameter<"int64_t">:$strides,
                        DefaultValuedParameter<"int64_t", "0">:$slots);
  let description = [{
    Each enclosing loop's counter moves it by a stride, in bytes. In a ring, the
    outermost counter is taken modulo `slots`.
  }];
  let assemblyFormat = "`<` $space $position (`strides` $strides^)? (`slots` $slots^)? `>`";
}

#endif // WEFT_DIALECT_ATTRIBUTES_TD
