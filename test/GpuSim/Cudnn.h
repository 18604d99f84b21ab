// What the parts of the stand-in for cuDNN share.

#ifndef WEFT_TEST_GPUSIM_CUDNN_H
#define WEFT_TEST_GPUSIM_CUDNN_H

#include "../../lib/Runtime/CUDA/Vendor/CudnnApi.h"
#include "System.h"

#include <cstring>

namespace gpusim::dnn {

using namespace weft::cudnn;

/// A descriptor. It keeps copies of those that it refers to, as the library's
/// do.
struct Node {
  struct Setting {
    Type type;
    int64_t count;
    /// The elements, unless they are descriptors.
    std::string bytes;
    std::vector<std::shared_ptr<const Node>> nodes;
  };

  bool has(Attribute name) const { return settings.contains(name); }
  /// These fault if it was not set.
  const Setting &at(Attribute name) const {
    if (!has(name))
      throw Fault("attribute " + std::to_string(int(name)) + " is not set");
    return settings.at(name);
  }
  const Node &node(Attribute name) const { return *at(name).nodes.at(0); }
  template <class T>
  std::vector<T> all(Attribute name) const {
    const std::string &bytes = at(name).bytes;
    std::vector<T> elements(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void *>(elements.data()), bytes.data(),
                bytes.size());
    return elements;
  }
  template <class T>
  T get(Attribute name) const {
    return all<T>(name).at(0);
  }
  bool isSet(Attribute flag) const { return has(flag) && get<char>(flag); }

  Kind kind;
  bool isFinal = false;
  std::map<Attribute, Setting> settings;
};

/// Faults unless the graph's ops fit together, and its tensors lie as the flash
/// engines need.
void checkGraph(const Node &graph);

/// Returns the work of running the graph on the pack's tensors. Scalars are
/// read at once, as the host may change them afterwards.
std::function<void()> bindGraph(const Node &graph, const Node &pack,
                                int device);

/// Has the real cuDNN in `folder` compile a plan of the graph for an H100, and
/// faults if it does not.
void consultRealLibrary(const Node &graph, const std::string &folder);

} // namespace gpusim::dnn

#endif // WEFT_TEST_GPUSIM_CUDNN_H
