// PyTorch says where the tensors of its file lie, and they are read through halfulp's own mapping, which
// survives a file that is cut short.
#include "io/pickles.hpp"

#include <fmt/core.h>

#include "python/binding.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp::python {
namespace {

/// `place` is a `Place` of halfulp/pickles.py.
TensorFile::Entry entry_at(const io::Bytes& bytes, nb::handle place) {
  const TensorType type{nb::cast<DType>(place.attr("dtype")), nb::cast<Shape>(place.attr("shape"))};
  const auto start = nb::cast<std::size_t>(place.attr("start")),
             end = nb::cast<std::size_t>(place.attr("end"));
  if (start > end || end > bytes.data.size())
    throw FileError(fmt::format("{} is truncated or damaged; copy or save it again", in_quotes(bytes.path)));
  const auto read = [bytes, type, strides = nb::cast<Strides>(place.attr("strides")),
                     part = bytes.data.subspan(start, end - start)] {
    const auto count = static_cast<std::int64_t>(part.size() / size_of(type.dtype));
    return Tensor::adopt({type.dtype, {count}}, part, io::lease(bytes, part)).view(type.shape, strides);
  };
  return {type, read};
}

/// `lacking` is a `Lacking` of halfulp/pickles.py.
TensorFile::Entry refused_entry(const io::Bytes& bytes, nb::handle lacking) {
  const std::string name = to_text(nb::cast<nb::bytes>(lacking.attr("name")));
  return io::unsupported_entry(nb::cast<Shape>(lacking.attr("shape")),
                               in_quotes(bytes.path) + ", tensor " + in_quotes(name),
                               "the dtype " + nb::cast<std::string>(lacking.attr("dtype")));
}

TensorFile read_pickle(const io::Bytes& bytes) {
  const nb::gil_scoped_acquire gil;
  const nb::object content = bytes.is_mapped ? nb::none() : nb::object(to_bytes(bytes.text()));
  const nb::object answer =
      nb::module_::import_("halfulp.pickles").attr("read")(to_bytes(bytes.path), content);
  if (bytes.stamp) bytes.stamp->require_unchanged();
  if (nb::isinstance<nb::bytes>(answer))
    throw FileError(
        fmt::format("{} {}", in_quotes(bytes.path), printable(to_text(nb::cast<nb::bytes>(answer)))));
  // Nested dicts may be the parts of a result, as in a:b, or a path of modules, as in a.b.
  TensorFile file{.is_named_by_files = true};
  for (const auto& [name, found] : nb::cast<nb::dict>(answer)) {
    const TensorFile::Entry entry = nb::isinstance<Tensor>(found) ? io::entry_of(nb::cast<Tensor>(found))
                                    : nb::hasattr(found, "start") ? entry_at(bytes, found)
                                                                  : refused_entry(bytes, found);
    if (name.is_none()) return io::lone_tensor(entry, bytes.path);
    file.entries.emplace(to_text(nb::cast<nb::bytes>(name)), entry);
  }
  return file;
}

}  // namespace

void bind_pickles() { io::lend_pickle_reader(read_pickle); }

}  // namespace halfulp::python
