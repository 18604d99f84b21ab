// Transformers' config.json.

#ifndef WEFT_MODELS_PRETRAINEDCONFIG_H
#define WEFT_MODELS_PRETRAINEDCONFIG_H

#include "weft/Models/Pretrained.h"
#include "weft/Support/Json.h"

namespace weft::models {

/// Fills the design and the config. A `dropout` stands for all its rates.
absl::Status readConfig(const nlohmann::json &json,
                        std::optional<double> dropout, Pretrained &model);
/// Sets in `json` all that readConfig reads.
absl::Status writeConfig(const Pretrained &model, nlohmann::json &json);

} // namespace weft::models

#endif // WEFT_MODELS_PRETRAINEDCONFIG_H
