#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "c/boundary.hpp"
#include "c/handles.hpp"
#include "io/model.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

using namespace halfulp;
using namespace halfulp::c;

namespace {

std::span<const std::byte> bytes_at(const void* data, std::size_t bytes) {
  return array(static_cast<const std::byte*>(data), bytes, "data");
}

std::size_t bytes_in(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

void require_room(const Tensor& tensor, std::size_t needed, std::size_t room, const char* unit) {
  if (room == needed) return;
  throw ShapeError(fmt::format("a tensor of {} has {} {}, but the room is for {}", to_string(tensor.type()),
                               needed, unit, room));
}

}  // namespace

halfulp_status halfulp_tensor_create(halfulp_type type, const void* data, size_t bytes,
                                     halfulp_tensor** tensor) {
  return guarded([&] {
    auto& made = cleared(tensor, "tensor");
    made = new halfulp_tensor{Tensor::copy_of(type_from(type), bytes_at(data, bytes))};
  });
}

halfulp_status halfulp_tensor_strided(halfulp_type type, const int64_t* strides, int64_t offset,
                                      const void* data, size_t bytes, halfulp_tensor** tensor) {
  return guarded([&] {
    auto& made = cleared(tensor, "tensor");
    const TensorType wanted = type_from(type);
    const std::span steps = array(strides, type.rank, "strides");
    const std::size_t width = size_of(wanted.dtype), count = bytes / width;
    // Borrowed, so that a small view of a large buffer copies only itself.
    const Tensor view = Tensor::adopt({wanted.dtype, {static_cast<std::int64_t>(count)}},
                                      bytes_at(data, bytes).first(count * width), std::make_shared<char>())
                            .view(wanted.shape, {steps.begin(), steps.end()}, offset);
    made = new halfulp_tensor{view.is_contiguous() ? Tensor::copy_of(wanted, {view.data(), bytes_in(view)})
                                                   : view.contiguous()};
  });
}

halfulp_status halfulp_tensor_from_doubles(halfulp_type type, const double* numbers, size_t count,
                                           halfulp_tensor** tensor) {
  return guarded([&] {
    auto& made = cleared(tensor, "tensor");
    const TensorType wanted = type_from(type);
    const std::span all = array(numbers, count, "numbers");
    // Before any is read, since a wrong count may reach past the array.
    if (const std::int64_t needed = element_count(wanted.shape); std::cmp_not_equal(count, needed)) {
      throw ShapeError(
          fmt::format("a tensor of {} needs {} numbers, but got {}", to_string(wanted), needed, count));
    }
    made = new halfulp_tensor{Tensor::of(wanted.shape, {all.begin(), all.end()}, wanted.dtype)};
  });
}

void halfulp_tensor_free(halfulp_tensor* tensor) { delete tensor; }

halfulp_status halfulp_tensor_type(const halfulp_tensor* tensor, halfulp_type* type) {
  return guarded([&] {
    auto& result = cleared(type, "type");
    const Tensor& held = given(tensor, "tensor").tensor;
    result = type_to_c(held.dtype(), held.shape());
  });
}

halfulp_status halfulp_tensor_size(const halfulp_tensor* tensor, size_t* count, size_t* bytes) {
  return guarded([&] {
    const Tensor& held = given(tensor, "tensor").tensor;
    if (count != nullptr) *count = held.size();
    if (bytes != nullptr) *bytes = bytes_in(held);
  });
}

halfulp_status halfulp_tensor_read(const halfulp_tensor* tensor, void* data, size_t bytes) {
  return guarded([&] {
    const Tensor& held = given(tensor, "tensor").tensor;
    require_room(held, bytes_in(held), bytes, "bytes");
    const std::span room = array(static_cast<std::byte*>(data), bytes, "data");
    std::copy_n(held.contiguous().data(), bytes, room.begin());
  });
}

halfulp_status halfulp_tensor_to_doubles(const halfulp_tensor* tensor, double* numbers, size_t count) {
  return guarded([&] {
    const Tensor& held = given(tensor, "tensor").tensor;
    require_room(held, held.size(), count, "numbers");
    const std::span room = array(numbers, count, "numbers");
    for (std::int64_t i = 0; i < held.size(); ++i) room[i] = held.at(i);
  });
}

halfulp_tensors::halfulp_tensors(TensorFile held) : file(std::move(held)) {
  for (const auto& entry : file.entries) names.push_back(entry.first.c_str());
}

halfulp_status halfulp_tensors_create(halfulp_tensors** tensors) {
  return guarded([&] {
    auto& made = cleared(tensors, "tensors");
    made = new halfulp_tensors(TensorFile());
  });
}

halfulp_status halfulp_tensors_load(const char* path, halfulp_tensors** tensors) {
  return guarded([&] {
    auto& made = cleared(tensors, "tensors");
    // Not `load_tensors`, which maps a large file, and so needs a handler of SIGBUS in the host's process.
    made = new halfulp_tensors(io::open_tensors(text(path, "path")));
  });
}

halfulp_status halfulp_tensors_save(const halfulp_tensors* tensors, const char* path) {
  return guarded([&] { save_tensors(text(path, "path"), given(tensors, "tensors").file.read_all()); });
}

void halfulp_tensors_free(halfulp_tensors* tensors) { delete tensors; }

halfulp_status halfulp_tensors_put(halfulp_tensors* tensors, const char* name, const halfulp_tensor* tensor) {
  return guarded([&] {
    auto& set = given(tensors, "tensors");
    const auto [entry, is_new] =
        set.file.entries.insert_or_assign(text(name, "name"), io::entry_of(given(tensor, "tensor").tensor));
    if (is_new) set.names.push_back(entry->first.c_str());
    set.file.lone_path.reset();
  });
}

halfulp_status halfulp_tensors_get(const halfulp_tensors* tensors, const char* name,
                                   halfulp_tensor** tensor) {
  return guarded([&] {
    auto& made = cleared(tensor, "tensor");
    const auto& set = given(tensors, "tensors");
    const auto entry = set.file.entries.find(text(name, "name"));
    if (entry == set.file.entries.end()) {
      throw NameError(fmt::format("there is no tensor {}; the names are: {}", in_quotes(name),
                                  io::name_list({set.names.begin(), set.names.end()})));
    }
    made = new halfulp_tensor{entry->second.read()};
  });
}

halfulp_status halfulp_tensors_names(const halfulp_tensors* tensors, const char* const** names,
                                     size_t* count) {
  return guarded([&] {
    auto& length = cleared(count, "count");
    auto& first = cleared(names, "names");
    first = given(tensors, "tensors").names.data();
    length = tensors->names.size();
  });
}
