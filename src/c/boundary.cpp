#include "c/boundary.hpp"

#include <new>
#include <stdexcept>

#include <fmt/core.h>

#include <halfulp/limits.hpp>

namespace halfulp::c {
namespace {

thread_local std::string kept_message;
thread_local const char* message = "";

halfulp_status failed(halfulp_status status, const char* reason) noexcept {
  try {
    kept_message = reason;
    message = kept_message.c_str();
  } catch (const std::bad_alloc&) {
    message = "there is no memory left for the message";
  }
  return status;
}

}  // namespace

halfulp_status failure() noexcept {
  try {
    throw;
  } catch (const ShapeError& error) {
    return failed(HALFULP_SHAPE_ERROR, error.what());
  } catch (const DTypeError& error) {
    return failed(HALFULP_DTYPE_ERROR, error.what());
  } catch (const NameError& error) {
    return failed(HALFULP_NAME_ERROR, error.what());
  } catch (const ValueError& error) {
    return failed(HALFULP_VALUE_ERROR, error.what());
  } catch (const UsageError& error) {
    return failed(HALFULP_USAGE_ERROR, error.what());
  } catch (const FileError& error) {
    return failed(HALFULP_FILE_ERROR, error.what());
  } catch (const UnsupportedError& error) {
    return failed(HALFULP_UNSUPPORTED_ERROR, error.what());
  } catch (const LimitError& error) {
    return failed(HALFULP_LIMIT_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return failed(HALFULP_LIMIT_ERROR, "out of memory; use smaller inputs");
  } catch (const std::exception& error) {
    return failed(HALFULP_OTHER_ERROR, error.what());
  } catch (...) {
    return failed(HALFULP_OTHER_ERROR, "an exception of an unknown type");
  }
}

void require_given(const void* pointer, const char* what) {
  if (pointer == nullptr) throw UsageError(fmt::format("the argument `{}` is null", what));
}

void require_array(const void* first, std::size_t count, const char* what) {
  if (count > 0) require_given(first, what);
  if (count > sizeof(double) * static_cast<std::size_t>(limits().elements)) {
    throw LimitError(fmt::format("the argument `{}` cannot have a length of {}", what, count));
  }
}

TensorType type_from(const halfulp_type& type) {
  if (const std::int64_t most = limits().rank; type.rank > static_cast<std::size_t>(most)) {
    throw LimitError(fmt::format("a rank of {} is past the limit of {}", type.rank, most));
  }
  const std::span extents = array(type.shape, type.rank, "type.shape");
  return {dtype_named(text(type.dtype, "type.dtype")), {extents.begin(), extents.end()}};
}

halfulp_type type_to_c(DType dtype, const Shape& shape) {
  return {literal(name_of(dtype)), shape.size(), shape.data()};
}

}  // namespace halfulp::c

const char* halfulp_message() { return halfulp::c::message; }

const char* halfulp_version() { return HALFULP_VERSION; }
