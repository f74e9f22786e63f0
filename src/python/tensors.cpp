#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "kernels/kernels.hpp"
#include "python/binding.hpp"
#include "tensor/buffer.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/formats.hpp"
#include "tensor/strided.hpp"

namespace halfulp::python {
namespace {

/// A copy of fewer bytes is quicker than handing the GIL over.
constexpr Py_ssize_t long_copy = 1 << 16;

/// An object's memory, by the buffer protocol. It asks for no format, so ml_dtypes' arrays give it too.
class Borrowed {
 public:
  explicit Borrowed(nb::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_STRIDES) != 0) throw nb::python_error();
  }
  ~Borrowed() { PyBuffer_Release(&view_); }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  const Py_buffer* operator->() const { return &view_; }
  const std::byte* data() const { return static_cast<const std::byte*>(view_.buf); }
  Shape shape() const { return {view_.shape, view_.shape + view_.ndim}; }
  Strides byte_strides() const { return {view_.strides, view_.strides + view_.ndim}; }
  bool is_contiguous() const { return PyBuffer_IsContiguous(&view_, 'C') != 0; }

 private:
  Py_buffer view_{};
};

Tensor copy_strided_array(const Borrowed& array, DType dtype) {
  Shape shape = array.shape();
  TensorBuffer buffer({dtype, shape});
  Strides strides = array.byte_strides();
  auto width = static_cast<std::int64_t>(size_of(dtype));
  const auto aligned = [&](std::int64_t bytes) { return bytes % width == 0; };
  if (aligned(reinterpret_cast<std::intptr_t>(array.data())) && std::ranges::all_of(strides, aligned)) {
    for (std::int64_t& stride : strides) stride /= width;
  } else {
    // Such as a field of a packed record: its bytes are one more axis.
    shape.push_back(std::exchange(width, 1));
    strides.push_back(1);
  }
  copy_strided(shape, width, array.data(), strides, buffer.data(), row_major_strides(shape));
  clear_spare_bits(dtype, {buffer.data(), buffer.size() * size_of(dtype)});
  return std::move(buffer).finish();
}

bool shows_all_of(const Borrowed& array, DType dtype, const Tensor& tensor) {
  if (array.data() != tensor.data() || TensorType{dtype, array.shape()} != tensor.type()) return false;
  for (int axis = 0; axis < array->ndim; ++axis) {
    if (array->shape[axis] > 1 && array->strides[axis] != tensor.strides()[axis] * array->itemsize)
      return false;
  }
  return true;
}

/// One copy, or none if the array is the read-only view of `source`.
Tensor tensor_from(nb::handle object, DType dtype, const Tensor* source) {
  const Borrowed array(object);
  if (array->itemsize != static_cast<Py_ssize_t>(size_of(dtype))) {
    throw DTypeError("the array's elements do not have the size of " + std::string(name_of(dtype)));
  }
  if (source != nullptr && shows_all_of(array, dtype, *source)) return *source;
  const bool contiguous = array.is_contiguous();
  std::optional<nb::gil_scoped_release> released;
  if (array->len >= long_copy) released.emplace();
  if (!contiguous) return copy_strided_array(array, dtype);
  return Tensor::copy_of({dtype, array.shape()}, {array.data(), static_cast<std::size_t>(array->len)});
}

/// On the memory of a contiguous array, which it keeps alive.
Tensor tensor_on(nb::handle object, DType dtype) {
  const std::shared_ptr<const Borrowed> array(new Borrowed(object), [](const Borrowed* ended) {
    const nb::gil_scoped_acquire gil;
    delete ended;
  });
  if (!array->is_contiguous()) throw UsageError("only a contiguous array can be borrowed");
  return Tensor::adopt({dtype, array->shape()}, {array->data(), static_cast<std::size_t>((*array)->len)},
                       array);
}

static_assert(sizeof(long) == 8, "the table of formats gives i64 the letter of long");

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  auto* layout = (flags & PyBUF_WRITABLE) != 0 || (flags & PyBUF_STRIDES) != PyBUF_STRIDES
                     ? nullptr
                     : new (std::nothrow) Py_ssize_t[2 * tensor.rank() + 1];
  if (layout == nullptr) {
    PyErr_SetString(PyExc_BufferError, "a tensor is read-only and strided");
    view->obj = nullptr;
    return -1;
  }
  const auto width = static_cast<Py_ssize_t>(size_of(tensor.dtype()));
  for (std::int64_t axis = 0; axis < tensor.rank(); ++axis) {
    layout[axis] = tensor.shape()[axis];
    layout[tensor.rank() + axis] = tensor.strides()[axis] * width;
  }
  *view = {.buf = const_cast<std::byte*>(tensor.data()),
           .obj = Py_NewRef(self),
           .len = tensor.size() * width,
           .itemsize = width,
           .readonly = 1,
           .ndim = static_cast<int>(tensor.rank()),
           .format = const_cast<char*>(format_of(tensor.dtype()).names.buffer),
           .shape = layout,
           .strides = layout + tensor.rank(),
           .suboffsets = nullptr,
           .internal = layout};
  return 0;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) {
  delete[] static_cast<Py_ssize_t*>(view->internal);
}

Tensor rounded(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const DefaultFloatEnvironment environment;
  return kernels::evaluate(primitive::Cast{dtype}, {&tensor, 1}, {dtype, tensor.shape()},
                           {kernels::resolve(Kernels::best)});
}

}  // namespace

void bind_tensors(nb::module_& module) {
  static std::array<PyType_Slot, 3> slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                                           {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
                                           {0, nullptr}}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots.data()))
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def("rounded", &rounded, nb::call_guard<nb::gil_scoped_release>())
      .def("identical", &identical)
      .def("__repr__", [](const Tensor& tensor) { return to_string(tensor); });
  nb::dict numpy_names;
  for (const DType dtype : all_dtypes) numpy_names[nb::cast(dtype)] = format_of(dtype).names.numpy;
  module.attr("numpy_names") = numpy_names;
  nb::list storage_only;
  for (const DType dtype : all_dtypes) {
    if (is_storage_only(dtype)) storage_only.append(dtype);
  }
  module.attr("storage_only") = storage_only;
  module.def("tensor", &tensor_from, nb::arg(), nb::arg(), nb::arg().none());
  module.def("borrowed", &tensor_on);
}

}  // namespace halfulp::python
