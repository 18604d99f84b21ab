#include "PretrainedConfig.h"
#include "weft/Support/File.h"

#include <filesystem>

namespace weft::models {

namespace fs = std::filesystem;

static absl::StatusOr<nlohmann::json> configIn(const fs::path &folder) {
  constexpr size_t MaxBytes = 1 << 20;
  std::string path = folder / "config.json";
  WEFT_ASSIGN_OR_RETURN(MappedFile file, MappedFile::open(path));
  nlohmann::json all = parseObject(file.bytes().substr(0, MaxBytes));
  if (all.is_null())
    return invalidArgument("expected '", path,
                           "' to be a JSON object of at most 1 MiB");
  return all;
}

absl::StatusOr<Pretrained> Pretrained::open(const std::string &folder) {
  WEFT_ASSIGN_OR_RETURN(nlohmann::json all, configIn(folder));
  Pretrained model{.folder = folder};
  if (absl::Status status = readConfig(all, model); !status.ok())
    return invalidArgument("cannot use '",
                           (fs::path(folder) / "config.json").string(),
                           "': ", status.message());
  return model;
}

absl::Status Pretrained::checkSavable() const {
  nlohmann::json all;
  absl::Status status = writeConfig(*this, all);
  return status.ok()
             ? status
             : invalidArgument("cannot export this model: ", status.message());
}

static absl::Status writeSettings(const Pretrained &model, const fs::path &to,
                                  DType dtype) {
  auto write = [&](const char *name, const std::string &text) {
    removeIfLink(to / name);
    return writeFile(to / name, text);
  };
  nlohmann::json all = {{"bos_token_id", nullptr}, {"eos_token_id", nullptr}};
  if (!model.folder.empty()) {
    WEFT_ASSIGN_OR_RETURN(all, configIn(model.folder));
    for (const char *name :
         {"generation_config.json", "tokenizer.json", "tokenizer_config.json",
          "tokenizer.model", "special_tokens_map.json", "added_tokens.json",
          "chat_template.jinja", "vocab.json", "merges.txt", "spiece.model"})
      if (absl::StatusOr text = readFile(fs::path(model.folder) / name);
          text.ok())
        WEFT_RETURN_IF_ERROR(write(name, *text));
  }
  WEFT_RETURN_IF_ERROR(writeConfig(model, all));
  all.erase("torch_dtype");
  all["dtype"] = dtype == DType::BF16
                     ? "bfloat16"
                     : absl::StrCat("float", 8 * byteWidth(dtype));
  return write("config.json", toText(all, 2) + "\n");
}

absl::Status Pretrained::saveAll(const std::string &to, Weights weights,
                                 const ExportOptions &options) const {
  WEFT_RETURN_IF_ERROR(checkSavable());
  ModelConfig theirs = config;
  theirs.biases = true;
  WEFT_ASSIGN_OR_RETURN(Network network, Network::of(design, theirs));
  for (const auto &[path, tensor] : weights)
    if (!network.shapes.contains(path) ||
        network.shapes[path].shape() != tensor.shape())
      return invalidArgument(
          "cannot export '", path, "', ", toString(tensor.type()),
          ": the config has no such weight",
          path.find("lora.") == std::string::npos
              ? ""
              : "\n  help: merge the adapters first, with mergeLora");
  DType dtype = weights.empty() ? DType::F32 : weights.begin()->second.dtype();
  for (const auto &[path, tensor] : network.shapes) {
    if (weights.contains(path))
      continue;
    // Transformers' GPT-2 always has biases.
    if (design != Design::Gpt2 || config.biases || !path.ends_with(".bias"))
      return invalidArgument("cannot export a model that has no '", path, "'");
    weights[path] = Tensor(HostTensor({dtype, tensor.shape()}));
  }
  WEFT_RETURN_IF_ERROR(saveWeights(to, table(), weights, options));
  Processes &processes = options.context.processes();
  return processes.agree("exporting a config",
                         processes.rank() == 0 ? writeSettings(*this, to, dtype)
                                               : absl::OkStatus());
}

} // namespace weft::models
