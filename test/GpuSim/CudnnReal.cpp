// Hands a graph that Weft described to the real cuDNN. Given a device's
// properties in place of a handle, that ranks its engines and compiles a plan
// without a GPU.

#include "Cudnn.h"

#include <dlfcn.h>

namespace gpusim::dnn {
namespace {

constexpr std::string_view H100 = R"({
  "deviceVer": 900, "deviceName": "NVIDIA H100 80GB HBM3", "driverVer": 13000,
  "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "warpSize": 32,
  "multiProcessorCount": 132, "maxCtasPerSM": 32, "maxThreadsPerSM": 2048,
  "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64],
  "maxGridSize": [2147483647, 65535, 65535], "supportCoopLaunch": 1,
  "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0,
  "totalGlobalMem": 85029158912, "l2CacheSize": 52428800,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "memoryBusWidth": 5120
})";

// What Weft itself has no use for, by the numbers of cudnn_graph.h.
constexpr auto DeviceKind = Kind(38);
constexpr auto DeviceJson = Attribute(2702), HeuristicDevice = Attribute(204),
               PlanDevice = Attribute(407);
constexpr auto CharType = Type(24);

/// It compiled the kernels, and the stub could not load them.
constexpr auto DriverFailed = Status(5001);

/// The library needs more than the stand-ins have. So it gets a namespace of
/// its own, with the real cuBLASLt and the toolkit's stub of the driver.
void *load(const std::string &folder) {
  const std::string toolkit = GPUSIM_TOOLKIT_LIBRARIES;
  Lmid_t space = LM_ID_NEWLM;
  void *library = nullptr;
  for (const std::string &path :
       {toolkit + "/stubs/libcuda.so", toolkit + "/libcublasLt.so",
        folder + "/libcudnn.so.9"}) {
    library = dlmopen(space, path.c_str(), RTLD_NOW);
    if (!library || dlinfo(library, RTLD_DI_LMID, &space) != 0)
      throw Fault(dlerror());
  }
  return library;
}

class RealLibrary : Functions {
public:
  explicit RealLibrary(const std::string &folder) {
    static void *const library = load(folder);
#define GPUSIM_FIND(name)                                                      \
  name = reinterpret_cast<decltype(name)>(dlsym(library, #name));
    WEFT_CUDNN_FUNCTIONS(GPUSIM_FIND)
    GPUSIM_FIND(cudnnGetLastErrorString)
#undef GPUSIM_FIND
  }

  RealLibrary(const RealLibrary &) = delete;
  RealLibrary &operator=(const RealLibrary &) = delete;
  ~RealLibrary() {
    for (; !all.empty(); all.pop_back())
      cudnnBackendDestroyDescriptor(all.back());
  }

  void compile(const Node &graph) {
    Descriptor device = create(DeviceKind);
    check(cudnnBackendSetAttribute(device, DeviceJson, CharType,
                                   int64_t(H100.size()) + 1, H100.data()));
    check(cudnnBackendFinalize(device));

    Descriptor heuristic = create(Kind::Heuristic);
    HeuristicMode mode = HeuristicMode::A;
    link(heuristic, Attribute::HeuristicGraph, {copy(graph)});
    link(heuristic, HeuristicDevice, {device});
    check(cudnnBackendSetAttribute(heuristic, Attribute::HeuristicMethod,
                                   Type::HeuristicMode, 1, &mode));
    check(cudnnBackendFinalize(heuristic));

    std::vector<Descriptor> configs(16);
    for (Descriptor &config : configs)
      config = create(Kind::EngineConfig);
    int64_t count = 0;
    check(cudnnBackendGetAttribute(
        heuristic, Attribute::HeuristicResults, Type::Descriptor,
        std::ssize(configs), &count, static_cast<void *>(configs.data())));
    for (int64_t i = 0; i < count; ++i) {
      Descriptor plan = create(Kind::Plan);
      link(plan, Attribute::PlanEngineConfig, {configs[i]});
      link(plan, PlanDevice, {device});
      Status status = cudnnBackendFinalize(plan);
      if (status == DriverFailed)
        return;
    }
    throw Fault("the real library has no plan for the graph: " + lastError());
  }

private:
  std::string lastError() const {
    std::array<char, 1024> text{};
    cudnnGetLastErrorString(text.data(), text.size());
    return text.data();
  }

  void check(Status status) const {
    if (status != Status::Success)
      throw Fault(std::string("the real library says ") +
                  cudnnGetErrorString(status) + ": " + lastError());
  }

  Descriptor create(Kind kind) {
    Descriptor made = nullptr;
    check(cudnnBackendCreateDescriptor(kind, &made));
    return all.emplace_back(made);
  }

  void link(Descriptor owner, Attribute name,
            const std::vector<Descriptor> &others) const {
    check(cudnnBackendSetAttribute(owner, name, Type::Descriptor,
                                   std::ssize(others),
                                   static_cast<const void *>(others.data())));
  }

  /// It sets all that Weft did, but for the handle.
  Descriptor copy(const Node &node) {
    Descriptor made = create(node.kind);
    for (const auto &[name, setting] : node.settings) {
      std::vector<Descriptor> others(setting.nodes.size());
      for (size_t i = 0; i < others.size(); ++i)
        others[i] = copy(*setting.nodes[i]);
      if (!others.empty())
        link(made, name, others);
      else if (setting.type != Type::Handle)
        check(cudnnBackendSetAttribute(made, name, setting.type, setting.count,
                                       setting.bytes.data()));
    }
    check(cudnnBackendFinalize(made));
    return made;
  }

  void (*cudnnGetLastErrorString)(char *, size_t) = nullptr;
  std::vector<Descriptor> all;
};

} // namespace

void consultRealLibrary(const Node &graph, const std::string &folder) {
  RealLibrary(folder).compile(graph);
}

} // namespace gpusim::dnn
