#include "Progress.h"

#include "absl/strings/str_format.h"

#include <cmath>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <unistd.h>
#include <utility>

namespace weft::tools {

/// JSON has no NaN or infinity.
static std::string number(double value) {
  return std::isfinite(value) ? absl::StrFormat("%.9g", value) : "null";
}

/// A run that was killed may have gone on past its checkpoint, and left half a
/// line.
static void trim(const std::string &path, int64_t done) {
  constexpr std::string_view Start = "{\"step\": ";
  std::ifstream file(path);
  uintmax_t kept = 0;
  for (std::string line;
       std::getline(file, line) && !file.eof() && line.starts_with(Start) &&
       std::strtoll(&line[Start.size()], nullptr, 10) <= done;)
    kept += line.size() + 1;
  std::error_code ignored;
  std::filesystem::resize_file(path, kept, ignored);
}

absl::Status Progress::openMetrics(const std::string &path, int64_t done) {
  metricsPath = path;
  if (std::error_code ignored; std::filesystem::is_regular_file(path, ignored))
    trim(path, done);
  metrics.open(path, std::ios::app);
  return metrics ? absl::OkStatus()
                 : absl::UnavailableError(absl::StrFormat(
                       "cannot write %s: %s", path, std::strerror(errno)));
}

absl::Status Progress::record(const std::string &fields) {
  if (metrics.is_open() && !(metrics << "{" << fields << "}\n" << std::flush))
    return absl::UnavailableError("cannot write " + metricsPath);
  return absl::OkStatus();
}

absl::Status Progress::trained(int64_t step, double loss, double gradientNorm,
                               double seconds) {
  ++recentSteps;
  recentSeconds += seconds;
  recentLoss += loss;
  bool isTerminal = isatty(STDOUT_FILENO) != 0;
  if (step == 1 || step == steps || recentSeconds >= (isTerminal ? 0.25 : 5)) {
    double pace = recentSeconds / double(recentSteps);
    auto left = std::llround(pace * double(steps - step));
    std::cout << absl::StrFormat(
                     "%sstep %d/%d  loss %.4f  %.0f tokens/s  %d:%02d left%s",
                     isTerminal ? "\r" : "", step, steps,
                     recentLoss / double(recentSteps),
                     double(tokensPerStep) / pace, left / 60, left % 60,
                     isTerminal ? "\x1b[K" : "\n")
              << std::flush;
    lineIsOpen = isTerminal;
    recentSteps = 0;
    recentSeconds = recentLoss = 0;
  }
  return record(absl::StrFormat(
      R"("step": %d, "loss": %s, "grad_norm": %s, "seconds": %s)", step,
      number(loss), number(gradientNorm), number(seconds)));
}

absl::Status Progress::evaluated(int64_t step, double loss) {
  endLine();
  std::cout << absl::StrFormat("step %d/%d  validation loss %.4f\n", step,
                               steps, loss)
            << std::flush;
  return record(
      absl::StrFormat(R"("step": %d, "val_loss": %s)", step, number(loss)));
}

void Progress::endLine() {
  if (std::exchange(lineIsOpen, false))
    std::cout << "\n";
}

} // namespace weft::tools
