#pragma once

#include <initializer_list>
#include <stdexcept>
#include <utility>

#include "spec/binary.hpp"
#include "spec/unary.hpp"

namespace halfulp::kernels::elementwise {

/// The entry of each function, and `empty` for those not listed. It compiles only if `rows` list just the
/// functions whose records state one of `speeds`.
template <class Entry, class Record, std::size_t count>
class Table {
  using Function = decltype(Record::function);

 public:
  consteval Table(Entry empty, const std::array<Record, count>& records,
                  std::initializer_list<spec::Speed> speeds,
                  std::initializer_list<std::pair<Function, std::type_identity_t<Entry>>> rows) {
    entries_.fill(empty);
    for (const auto& [function, entry] : rows) entries_[static_cast<std::size_t>(function)] = entry;
    for (const Record& record : records) {
      if (std::ranges::count(rows, record.function, &std::pair<Function, Entry>::first) !=
          std::ranges::count(speeds, record.speed)) {
        throw std::logic_error("a function's kernels are not those that its record states");
      }
    }
  }
  Entry operator[](Function function) const { return entries_[static_cast<std::size_t>(function)]; }

 private:
  std::array<Entry, count> entries_{};
};

}  // namespace halfulp::kernels::elementwise
