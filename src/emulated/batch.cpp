#include "emulated/batch.hpp"

#include <algorithm>

#include "tensor/parallel.hpp"

namespace halfulp::emulated {
namespace {

using primitive::Conv;
using std::int64_t;

/// The lines of a result along which each sum has the terms of the last, moved by one fixed step.
std::optional<spec::Lines> lines_of(const Primitive& primitive, const Shape& result) {
  if (std::holds_alternative<primitive::MatMul>(primitive)) return spec::Lines{0, result.back(), 1};
  const auto* conv = std::get_if<Conv>(&primitive);
  if (conv == nullptr) return std::nullopt;
  // The channels of one group, or all of them if each is a group.
  const auto channels = result.begin() + (conv->side == Conv::Side::filter ? 0 : 1);
  const int64_t length = *channels == conv->groups ? *channels : *channels / conv->groups;
  // A few sums side by side are slower than many with a list each.
  if (length < 4) return std::nullopt;
  return spec::Lines{0, length, element_count(Shape(channels + 1, result.end()))};
}

}  // namespace

void each_batch(const Primitive& primitive, const Shape& result, const spec::Contracted& sums,
                const std::function<void(Batch&)>& visit) {
  const std::optional<spec::Lines> lines = lines_of(primitive, result);
  parallel_for(element_count(result), 256, [&](int64_t begin, int64_t end) {
    // A copy, for the scratch space that it may hold.
    const auto list = sums.terms;  // NOLINT(performance-unnecessary-copy-initialization)
    Batch batch;
    if (lines) batch.step = {0, 1};  // any will do until there are two sums with terms
    bool knows_step = false;
    for (int64_t i = begin; i < end; i += batch.width) {
      batch.start = lines ? lines->position(i / lines->length, i % lines->length) : i;
      list(batch.start, batch.terms[0]);
      if (lines) {
        batch.spacing = lines->spacing;
        batch.width =
            static_cast<int>(std::min<int64_t>({Batch::most, lines->length - i % lines->length, end - i}));
        if (!knows_step && batch.width > 1 && batch.length() > 0) {
          list(batch.position(1), batch.terms[1]);
          const spec::Factors own = batch.terms[0][0], next = batch.terms[1][0];
          batch.step = {next.first - own.first, next.second - own.second};
          knows_step = true;
        }
      } else {
        for (batch.width = 1; batch.width < Batch::most_listed && i + batch.width < end; ++batch.width) {
          list(i + batch.width, batch.terms[batch.width]);
          if (std::ssize(batch.terms[batch.width]) != batch.length()) break;
        }
      }
      visit(batch);
    }
  });
}

}  // namespace halfulp::emulated
