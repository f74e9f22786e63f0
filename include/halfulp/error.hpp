#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace halfulp {

/// The base of everything that halfulp throws. The message names the cause and, where there is one, the
/// remedy.
class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

  /// Appends ` (node "label")`, unless an inner handler has named a node already.
  void name_node(std::string_view label);

 private:
  std::string message_;
  bool names_node_ = false;
};

/// Shapes or axes that do not fit the operation.
struct ShapeError : Error {
  using Error::Error;
};
/// A dtype that the operation does not take, or operands of different dtypes.
struct DTypeError : Error {
  using Error::Error;
};
/// An unknown or repeated name, or a symbol that belongs to another network.
struct NameError : Error {
  using Error::Error;
};
/// A value outside what the operation allows: an index out of range, an integer division by zero.
struct ValueError : Error {
  using Error::Error;
};
/// A call that this object cannot serve: recording on a sealed tape, reading a value that was not kept.
struct UsageError : Error {
  using Error::Error;
};
/// A file that cannot be read, understood or written.
struct FileError : Error {
  using Error::Error;
};
/// Valid input that halfulp has no meaning for, such as an ONNX operator on strings.
struct UnsupportedError : Error {
  using Error::Error;
};
/// Input past one of the `Limits`.
struct LimitError : Error {
  using Error::Error;
};
/// The opt-in trap met the first node that made a NaN or an infinity.
struct TrapError : Error {
  using Error::Error;
};

}  // namespace halfulp
