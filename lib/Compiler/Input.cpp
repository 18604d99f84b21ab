// Decides what a file holds, and reads it.

#include "mlir/Parser/Parser.h"
#include "weft/Compiler/Driver.h"
#include "weft/Dialect/Diagnostics.h"
#include "weft/Import/StableHlo.h"
#include "weft/Support/Status.h"

namespace weft::ir {

static absl::Status refuse(const SourceLocation &location, std::string message,
                           std::vector<std::string> help = {}) {
  return toStatus({Diagnostic{.location = location,
                              .message = std::move(message),
                              .help = std::move(help)}});
}

/// MLIR's parser recurses on brackets, and makes room for a result by its
/// number, as in %0#7.
static absl::Status checkLimits(std::string_view text,
                                const std::string &fileName) {
  constexpr int MaxDepth = 256, MaxDigits = 6;
  int depth = 0, line = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"' && text[i] != '\n'; ++i)
        i += text[i] == '\\';
    } else if (text.substr(i, 2) == "//") {
      i = std::min(text.find_first_of("\n\r", i), text.size()) - 1;
    } else if (text[i] == '#' &&
               StringRef(text.substr(i + 1)).take_while(llvm::isDigit).size() >
                   MaxDigits) {
      return refuse({fileName, line},
                    "a result's number is past the limit of 999,999");
    } else if (text.substr(i, 2) == "->") {
      ++i;
    } else {
      line += text[i] == '\n';
      depth = std::max(depth + StringRef("([{<").contains(text[i]) -
                           StringRef(")]}>").contains(text[i]),
                       0);
    }
    if (depth > MaxDepth)
      return refuse({fileName, line},
                    absl::StrCat("brackets nest past the limit of ", MaxDepth));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> checkedText(std::string_view bytes,
                                        const std::string &fileName) {
  StringRef text = bytes;
  text.consume_front("\xef\xbb\xbf");
  const char *save =
      "save the text of jax.jit(f).lower(...).as_text(), as UTF-8";
  if (text.starts_with("ML\xefR"))
    return refuse({fileName, 1}, "this is MLIR bytecode, and Weft reads text",
                  {save});
  if (text.ltrim().starts_with("HloModule"))
    return refuse({fileName, 1}, "this is XLA's HLO, and Weft reads StableHLO",
                  {std::string(save) + ", without compile() or a dialect"});
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return refuse({fileName, 1}, "this is UTF-16", {save});
  if (text.contains('\0'))
    return refuse({fileName, 1}, "this is not text", {save});
  WEFT_RETURN_IF_ERROR(checkLimits(text, fileName));
  return text.str();
}

absl::StatusOr<mlir::OwningOpRef<ModuleOp>>
parseProgram(std::string_view bytes, const std::string &fileName,
             MLIRContext *context, const Mesh &mesh) {
  WEFT_ASSIGN_OR_RETURN(std::string text, checkedText(bytes, fileName));
  DiagnosticCollector collector(context);
  mlir::OwningOpRef<ModuleOp> module =
      isStableHlo(text)
          ? importStableHlo(text, fileName, context, mesh)
          : mlir::parseSourceString<ModuleOp>(text, context, fileName);
  if (!module)
    return toStatus(collector.diagnostics);
  return module;
}

} // namespace weft::ir
