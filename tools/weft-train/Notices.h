// Says what a run will not do, though its flags may suggest it.

#ifndef WEFT_TOOLS_WEFT_TRAIN_NOTICES_H
#define WEFT_TOOLS_WEFT_TRAIN_NOTICES_H

#include "Flags.h"

namespace weft::tools {

/// Warns where the run will lack something that was asked for. A flag that only
/// has nothing to act on gets a note.
void reportIdleFlags(const TrainSettings &settings);

/// Why the run cannot end in a sample of text; empty if it can.
std::string whyNoSample(const TrainSettings &settings, const Corpus &corpus);

/// An error of the compiler's, with flags in place of the library's lines.
absl::Status inTermsOfFlags(const absl::Status &status);

} // namespace weft::tools

#endif // WEFT_TOOLS_WEFT_TRAIN_NOTICES_H
