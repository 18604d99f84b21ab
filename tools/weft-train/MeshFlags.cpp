#include "MeshFlags.h"

#include "Choose.h"
#include "DeviceFlags.h"
#include "RecipeFlags.h"
#include "absl/strings/ascii.h"
#include "weft/Runtime/MPI/Join.h"

ABSL_FLAG(int64_t, loss_chunk, 0,
          "the most tokens on a device whose logits exist at once; 0 for a GiB "
          "of logits");
ABSL_FLAG(std::string, schedule, "1f1b",
          "of a stage axis: 1f1b, gpipe, interleaved or zero-bubble");
ABSL_FLAG(
    absl::optional<int>, chunks, {},
    "runs of layers in each stage, if they are interleaved; by default 2");
ABSL_FLAG(std::string, shardings, "rules",
          "rules for the model's own, or auto to find them for the mesh");
ABSL_FLAG(std::string, memory_limit, "",
          "the most for each device, such as 12GiB or 500MB");
ABSL_FLAG(std::string, gpu_arch, "",
          "sm_90 adds the kernels for Hopper, as --matmul=hopper does; by "
          "default sm_80");
ABSL_FLAG(std::string, mesh, "",
          "sizes of data, fsdp, expert, tensor, seq and stage, as in "
          "data=2,tensor=2; "
          "or auto, for the layout predicted fastest on --topology");
ABSL_FLAG(absl::optional<int>, layouts, {},
          "how many of the best layouts --mesh=auto lists; by default 5");
ABSL_FLAG(bool, exhaustive, false,
          "make --mesh=auto plan every layout in full, which is slow");
ABSL_FLAG(bool, shard_optimizer, false,
          "split the optimizer's state over the data and seq axes too");
ABSL_FLAG(std::string, target, "cpu", "cpu or cuda");
ABSL_FLAG(bool, deterministic, false,
          "on GPUs, give the same bits in every run");
ABSL_FLAG(std::string, uneven, "reject",
          "reject or pad a size that the mesh does not divide");
ABSL_FLAG(bool, check_finite, false,
          "stop at the first op that makes a NaN or an infinity");
ABSL_FLAG(bool, verify, false,
          "check each step, op by op, against the one-device program");
ABSL_FLAG(std::string, cache, "",
          "a folder that keeps executables for later runs");
ABSL_FLAG(std::string, topology, "",
          "for --dry-run, --mesh=auto or a pipeline's balance: a machine such "
          "as h100-64 or tpu-v4-384, or a .json file");

namespace weft::tools {

using absl::GetFlag;
using models::Recipe;

bool searchesLayouts() { return GetFlag(FLAGS_mesh) == "auto"; }

SearchOptions readSearch(const TrainSettings &settings) {
  SearchOptions search{.topology = *settings.topology,
                       .exhaustive = GetFlag(FLAGS_exhaustive),
                       .threads = settings.options.context.options().threads};
  search.keep = GetFlag(FLAGS_layouts).value_or(search.keep);
  if (GetFlag(FLAGS_microbatches))
    search.microbatches = settings.recipe.microbatches;
  if (!GetFlag(FLAGS_remat).empty())
    search.remat = settings.recipe.model.remat;
  return search;
}

std::string flagsFor(const ParallelConfig &layout) {
  std::string remat = GetFlag(FLAGS_remat);
  return absl::StrCat("--mesh=", toString(withoutUnitAxes(layout.mesh)),
                      " --microbatches=", layout.microbatches, " --remat=",
                      !remat.empty() ? remat
                      : layout.remat ? "full"
                                     : "none",
                      GetFlag(FLAGS_shardings) == "auto" ? " --shardings=auto"
                                                         : "");
}

static absl::StatusOr<int64_t> readMemoryLimit() {
  const std::map<std::string, double> units = {
      {"", 1},         {"kb", 1e3},     {"mb", 1e6},    {"gb", 1e9},
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  std::string text = GetFlag(FLAGS_memory_limit);
  if (text.empty())
    return 0;
  char *end = nullptr;
  double count = std::strtod(text.c_str(), &end);
  auto unit =
      units.find(absl::AsciiStrToLower(absl::StripAsciiWhitespace(end)));
  double bytes = unit == units.end() ? 0 : count * unit->second;
  if (!(bytes >= 1 && bytes < 0x1p62))
    return invalidArgument("expected a --memory-limit such as 12GiB, 500MB or "
                           "a number of bytes, but found '",
                           text, "'");
  return int64_t(bytes);
}

static absl::StatusOr<GpuArchitecture> readArchitecture(MatmulChoice matmul) {
  std::string name = GetFlag(FLAGS_gpu_arch);
  if (name == "sm_80" && matmul == MatmulChoice::Hopper)
    return invalidArgument("--matmul=hopper needs --gpu-arch=sm_90");
  return name.empty() ? GpuArchitecture::Sm80 : parseGpuArchitecture(name);
}

absl::StatusOr<JitOptions> readOptions(const Recipe &recipe) {
  JitOptions options{.checkFinite = GetFlag(FLAGS_check_finite),
                     .verify = GetFlag(FLAGS_verify),
                     .profile = !GetFlag(FLAGS_profile).empty(),
                     .lossChunkTokens = GetFlag(FLAGS_loss_chunk),
                     .autoRemat = GetFlag(FLAGS_remat) == "auto"};
  WEFT_RETURN_IF_ERROR(choose(options.autoShard, FLAGS_shardings,
                              {{"rules", false}, {"auto", true}}));
  if (options.autoShard && wasGiven("sequence-parallel"))
    return invalidArgument(
        "--shardings=auto decides on --sequence-parallel itself");
  WEFT_ASSIGN_OR_RETURN(int64_t memoryLimit, readMemoryLimit());
  if (options.lossChunkTokens < 0)
    return invalidArgument("--loss-chunk cannot be negative");
  WEFT_ASSIGN_OR_RETURN(Target target, parseTarget(GetFlag(FLAGS_target)));
  WEFT_ASSIGN_OR_RETURN(DeviceFlags devices,
                        readDeviceFlags(/*hasGpus=*/target == Target::Cuda ||
                                        !GetFlag(FLAGS_topology).empty()));
  if (!searchesLayouts()) {
    WEFT_ASSIGN_OR_RETURN(options.mesh, Mesh::parse(GetFlag(FLAGS_mesh)));
    if (options.mesh.axes().empty() && GetFlag(FLAGS_dry_run))
      options.mesh = recipe.publishedMesh;
  }
  for (const char *axis : {"data", "seq"})
    if (GetFlag(FLAGS_shard_optimizer) &&
        (searchesLayouts() || options.mesh.find(axis)))
      options.optimizerState.axes.names.emplace_back(axis);
  WEFT_ASSIGN_OR_RETURN(options.uneven, parseUneven(GetFlag(FLAGS_uneven)));
  WEFT_ASSIGN_OR_RETURN(options.pipeline.schedule,
                        parsePipelineSchedule(GetFlag(FLAGS_schedule)));
  if (absl::optional<int> chunks = GetFlag(FLAGS_chunks)) {
    if (options.pipeline.schedule != PipelineSchedule::Interleaved)
      return invalidArgument("--chunks needs --schedule=interleaved");
    options.pipeline.chunksPerStage = *chunks;
  }
  WEFT_ASSIGN_OR_RETURN(GpuArchitecture architecture,
                        readArchitecture(devices.cuda.matmul));
  options.context = Context(
      {.target = target,
       .deterministic = GetFlag(FLAGS_deterministic),
       .cuda = devices.cuda,
       .threads = devices.threads,
       .memoryLimit = memoryLimit,
       .cacheDirectory = GetFlag(FLAGS_cache),
       .sink =
           [isFirst = joinProcesses()->rank() == 0](const Diagnostic &warning) {
             if (isFirst)
               printWarning(warning);
           },
       .processes = {.timeoutSeconds = devices.cuda.timeoutSeconds},
       .gpuArchitecture = architecture});
  return models::withStandardAxes(std::move(options));
}

} // namespace weft::tools
