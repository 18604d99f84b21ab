// Tensors, and their way to and from other libraries' memory.

#include "Bindings.h"

#include <nanobind/ndarray.h>

namespace weft::python {

using Code = nb::dlpack::dtype_code;
using Bytes = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;

Handle &handleOf(nb::handle array) {
  static auto *const Type =
      reinterpret_cast<PyTypeObject *>(nb::type<Handle>().ptr());
  if (!PyObject_TypeCheck(array.ptr(), Type) || !nb::inst_ready(array))
    throw nb::type_error("expected a weft.Array");
  return *nb::inst_ptr<Handle>(array);
}

nb::object wrap(Tensor tensor, nb::handle type, nb::handle arrayClass) {
  nb::object array = nb::inst_alloc(arrayClass);
  new (nb::inst_ptr<Handle>(array)) Handle{std::move(tensor), nb::borrow(type)};
  nb::inst_mark_ready(array);
  // It can be in no cycle, so the collector need not visit each leaf.
  if (PyObject_IS_GC(array.ptr()))
    PyObject_GC_UnTrack(array.ptr());
  return array;
}

static TensorType typeFor(const std::string &dtype,
                          const std::vector<int64_t> &shape) {
  std::optional parsed = parseDType(dtype);
  if (!parsed)
    check(invalidArgument("Weft has no dtype ", dtype));
  TensorType type{*parsed, shape};
  check(type.shape.validate());
  return type;
}

/// It only reads `bytes`, and does so when it is placed.
static Tensor lend(const TensorType &type, const Bytes &bytes) {
  if (int64_t(bytes.size()) != type.bytes())
    throw nb::value_error("the bytes do not fit the type");
  return Tensor::deferred(type, [type, bytes](const Box &box) {
    HostTensor part({type.dtype, box.shape});
    copyOverlap(reinterpret_cast<const std::byte *>(bytes.data()),
                Box::all(type.shape), part, box);
    return part;
  });
}

/// The result keeps the memory alive, so no donation can overwrite it.
template <class Array>
static Array exportAs(const Tensor &given, const Line &line,
                      const std::vector<size_t> &shape, nb::dlpack::dtype dtype,
                      bool copies) {
  using Memory = std::shared_ptr<const std::byte>;
  auto *kept = new Memory(call(line, [&, tensor = given] {
    absl::StatusOr<Memory> own = tensor.borrow();
    if (!own.ok() || !copies)
      return own;
    auto copy = std::make_shared<std::vector<std::byte>>(
        own->get(), own->get() + tensor.type().bytes());
    return absl::StatusOr<Memory>(Memory(copy, copy->data()));
  }));
  nb::capsule owner(
      kept, [](void *own) noexcept { delete static_cast<Memory *>(own); });
  return Array(const_cast<std::byte *>(kept->get()), shape.size(), shape.data(),
               owner, nullptr, dtype);
}

static auto toDlpack(const Handle &self, bool isComplex, bool copies,
                     const Line &line) {
  DType dtype = self.tensor.dtype();
  Code code = isComplex                ? Code::Complex
              : dtype == DType::Bool   ? Code::Bool
              : dtype == DType::BF16   ? Code::Bfloat
              : dtype == DType::E4M3   ? Code::Float8_E4M3FN
              : dtype == DType::E5M2   ? Code::Float8_E5M2
              : isFloat(dtype)         ? Code::Float
              : isSignedInteger(dtype) ? Code::Int
                                       : Code::UInt;
  const Shape &shape = self.tensor.shape();
  return exportAs<nb::ndarray<nb::array_api>>(
      self.tensor, line, {shape.begin(), shape.end() - isComplex},
      {uint8_t(code), uint8_t(byteWidth(dtype) * (isComplex ? 16 : 8)), 1},
      copies);
}

/// Floats that NumPy lacks come as unsigned integers, with their dtype's name.
static auto fromDlpack(const nb::ndarray<nb::ro, nb::device::cpu> &given) {
  using View = nb::ndarray<nb::numpy, nb::ro>;
  static const std::map<Code, DType> Foreign = {
      {Code::Bfloat, DType::BF16},
      {Code::Float8_E4M3FN, DType::E4M3},
      {Code::Float8_E5M2, DType::E5M2}};
  nb::dlpack::dtype dtype = given.dtype();
  std::string name;
  if (auto found = Foreign.find(Code(dtype.code)); found != Foreign.end()) {
    name = toString(found->second);
    dtype.code = uint8_t(Code::UInt);
  }
  std::vector<size_t> shape(given.shape_ptr(),
                            given.shape_ptr() + given.ndim());
  using Kept = std::decay_t<decltype(given)>;
  nb::capsule owner(new Kept(given), [](void *own) noexcept {
    delete static_cast<Kept *>(own);
  });
  return std::pair(View(given.data(), shape.size(), shape.data(), owner,
                        given.stride_ptr(), dtype),
                   name);
}

static void bindHandle(nb::module_ &module) {
  using Sizes = const std::vector<int64_t> &;
  nb::class_<Handle>(module, "Handle")
      .def("__init__",
           [](Handle *self, nb::object type, const std::string &dtype,
              Sizes shape) {
             new (self) Handle{Tensor::abstract(typeFor(dtype, shape)),
                               std::move(type)};
           })
      .def("_lend",
           [](Handle &self, const Bytes &bytes) {
             self.tensor = lend(self.tensor.type(), bytes);
           })
      .def("_keep",
           [](Handle &self, const Line &line) {
             self.tensor = Tensor(call(
                 line, [tensor = self.tensor] { return tensor.toHost(); }));
           })
      .def("_share", [](Handle &self,
                        const Handle &other) { self.tensor = other.tensor; })
      .def("_wait",
           [](const Handle &self, const Line &line) {
             absl::Status status;
             runReleased(line,
                         [&, tensor = self.tensor] { status = tensor.wait(); });
             check(status);
           })
      .def_ro("_type", &Handle::type)
      .def("_is_usable", [](const Handle &self) { return self.tensor.ok(); })
      .def("_mesh",
           [](const Handle &self) { return fromMesh(self.tensor.mesh()); })
      .def("_spec",
           [](const Handle &self) {
             Spec spec;
             for (const AxisNames &dim : self.tensor.sharding().dims)
               for (spec.emplace_back(); const AxisName &axis : dim.names)
                 spec.back().push_back(toString(axis));
             return spec;
           })
      .def("_describe",
           [](const Handle &self) { return toString(self.tensor); })
      .def("_bytes",
           [](const Handle &self, const Line &line) {
             return exportAs<nb::ndarray<nb::numpy, nb::ro>>(
                 self.tensor, line, {size_t(self.tensor.type().bytes())},
                 nb::dtype<uint8_t>(), /*copies=*/false);
           })
      .def("_dlpack", toDlpack)
      .def("_join_rows",
           [](Handle &self, const Handle &rows, const Axes &mesh,
              const Spec &spec, const Context &context, const Line &line) {
             // The function that takes them says whether they may be uneven.
             self.tensor = call(line, [&, own = rows.tensor] {
               return placeRows(own, toMesh(mesh), padded(spec), context);
             });
           });
}

void bindArrays(nb::module_ &module) {
  bindHandle(module);
  module.def("from_dlpack", fromDlpack);
  // These two are in C++ since each call runs them on every leaf.
  module.def("find_others", [](const nb::list &leaves, nb::handle arrayClass) {
    std::vector<size_t> others;
    for (size_t i = 0; nb::handle leaf : leaves) {
      if (!leaf.type().is(arrayClass))
        others.push_back(i);
      ++i;
    }
    return others;
  });
  module.def("identify_types", [](const nb::list &leaves) {
    std::vector<PyObject *> types;
    types.reserve(leaves.size());
    for (nb::handle leaf : leaves)
      types.push_back(handleOf(leaf).type.ptr());
    return nb::bytes(static_cast<const void *>(types.data()),
                     types.size() * sizeof(PyObject *));
  });
}

} // namespace weft::python
