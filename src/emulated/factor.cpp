#include "emulated/factor.hpp"

#include <map>
#include <memory>

#include "spec/structure.hpp"
#include "tensor/storage.hpp"

namespace halfulp::emulated {
namespace {

using primitive::Conv;
using std::int64_t;
using Offsets = std::span<int64_t>;

/// A factor whose term `outer * inner_count + inner` lies at start + outer * outer_step +
/// inner_offset(inner). `line_of(matrix, line)` gives the start and that function.
template <class LineOf>
Factor nested(const Tensor& x, int64_t inner_count, int64_t outer_step, const LineOf& line_of) {
  return {x, [=](int64_t matrix, int64_t line, int64_t term, Offsets offsets) {
            const auto [start, inner_offset] = line_of(matrix, line);
            int64_t outer = term / inner_count, inner = term % inner_count;
            for (int64_t& next : offsets) {
              const int64_t within = inner_offset(inner);
              next = within == Factor::padding ? within : start + outer * outer_step + within;
              if (++inner == inner_count) inner = 0, ++outer;
            }
          }};
}

constexpr auto in_order = [](int64_t inner) { return inner; };

/// The three sides of a convolution as `unfold` would lay them out, with a matrix for each group.
class Unfolded {
 public:
  Unfolded(const Conv& conv, const Shape& image, const Shape& filter, const Shape& response)
      : conv_(conv),
        batch_(image[0]),
        inputs_(filter[1]),
        outputs_(filter[0] / conv.groups),
        elements_(element_count(conv.image_extents)),
        taps_(element_count(conv.window.size)),
        positions_(element_count(Shape(response.begin() + 2, response.end()))) {
    const bool by_element = conv.side == Conv::Side::image;
    const int64_t places = by_element ? elements_ : positions_;
    require_memory(8.0 * static_cast<double>(places) * static_cast<double>(taps_));
    std::vector<int64_t> links(places * taps_, Factor::padding);
    // With one channel, each term that the definition lists is a tap and what lies under it.
    const auto plane = [](Shape shape) { return shape[0] = shape[1] = 1, shape; };
    Conv single = conv;
    single.groups = 1;
    if (!by_element) single.side = Conv::Side::response;
    const auto sums = std::get<spec::Contracted>(spec::structure_of(
        single,
        {{plane(by_element ? response : image), plane(filter)}, plane(by_element ? image : response)}));
    std::vector<spec::Factors> terms;
    for (int64_t place = 0; place < places; ++place) {
      sums.terms(place, terms);
      for (const spec::Factors& term : terms) links[place * taps_ + term.second] = term.first;
    }
    links_ = std::make_shared<const std::vector<int64_t>>(std::move(links));
  }

  /// Output channels by (image, position), summed over (input channel, tap).
  MatrixProducts response(const Tensor& image, const Tensor& filter) const {
    const auto of_filter = [*this](int64_t group, int64_t output) {
      return std::pair((group * outputs_ + output) * inputs_ * taps_, in_order);
    };
    const auto of_image = [*this](int64_t group, int64_t column) {
      const int64_t* under = links_->data() + column % positions_ * taps_;
      return std::pair(image_at(column / positions_, group), [under](int64_t tap) { return under[tap]; });
    };
    return {conv_.groups,
            outputs_,
            batch_ * positions_,
            inputs_ * taps_,
            nested(filter, taps_, taps_, of_filter),
            nested(image, taps_, elements_, of_image),
            [*this](int64_t group, int64_t output) { return response_at(0, group) + output * positions_; },
            [*this](int64_t column) { return response_at(column / positions_, 0) + column % positions_; }};
  }

  /// Output channels by (input channel, tap), summed over (image, position).
  MatrixProducts filter(const Tensor& image, const Tensor& response) const {
    const auto of_response = [*this](int64_t group, int64_t output) {
      return std::pair(response_at(0, group) + output * positions_, in_order);
    };
    const auto of_image = [*this](int64_t group, int64_t column) {
      return std::pair(
          image_at(0, group) + column / taps_ * elements_,
          [this, tap = column % taps_](int64_t position) { return (*links_)[position * taps_ + tap]; });
    };
    return {conv_.groups,
            outputs_,
            inputs_ * taps_,
            batch_ * positions_,
            nested(response, positions_, response_at(1, 0), of_response),
            nested(image, positions_, image_at(1, 0), of_image),
            [*this](int64_t group, int64_t output) { return (group * outputs_ + output) * inputs_ * taps_; },
            in_order};
  }

  /// Input channels by (image, element), summed over (output channel, tap). With a stride only some taps can
  /// meet an element, so there is a product for each remainder of its index by the stride.
  std::vector<MatrixProducts> image(const Tensor& response, const Tensor& filter) const {
    const primitive::Window& window = conv_.window;
    std::map<int64_t, Phase> phases;
    for (int64_t element = 0; element < elements_; ++element) {
      const auto padded = [&](std::size_t axis, int64_t i) { return i + window.pad_before[axis]; };
      phases[phase_of(element, conv_.image_extents, padded)].elements.push_back(element);
    }
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const auto dilated = [&](std::size_t axis, int64_t i) { return i * window.dilation[axis]; };
      phases[phase_of(tap, window.size, dilated)].taps.push_back(tap);
    }
    std::vector<MatrixProducts> products;
    products.reserve(phases.size());
    for (auto& entry : phases)
      products.push_back(image(response, filter, std::make_shared<const Phase>(std::move(entry.second))));
    return products;
  }

 private:
  struct Phase {
    std::vector<int64_t> elements, taps;
  };

  int64_t image_at(int64_t n, int64_t group) const {
    return (n * conv_.groups + group) * inputs_ * elements_;
  }
  int64_t response_at(int64_t n, int64_t group) const {
    return (n * conv_.groups + group) * outputs_ * positions_;
  }

  int64_t phase_of(int64_t place, const Shape& extents, const auto& coordinate) const {
    int64_t phase = 0;
    for (std::size_t axis = extents.size(); axis-- > 0; place /= extents[axis]) {
      const int64_t stride = conv_.window.stride[axis];
      phase = phase * stride + (coordinate(axis, place % extents[axis]) % stride + stride) % stride;
    }
    return phase;
  }

  MatrixProducts image(const Tensor& response, const Tensor& filter,
                       const std::shared_ptr<const Phase>& phase) const {
    const int64_t count = std::ssize(phase->elements), taps = std::ssize(phase->taps);
    const auto of_filter = [*this, phase](int64_t group, int64_t input) {
      return std::pair((group * outputs_ * inputs_ + input) * taps_,
                       [own = phase->taps.data()](int64_t tap) { return own[tap]; });
    };
    const auto of_response = [*this, phase, count](int64_t group, int64_t column) {
      const int64_t* over = links_->data() + phase->elements[column % count] * taps_;
      return std::pair(response_at(column / count, group),
                       [over, own = phase->taps.data()](int64_t tap) { return over[own[tap]]; });
    };
    return {conv_.groups,
            inputs_,
            batch_ * count,
            outputs_ * taps,
            nested(filter, taps, inputs_ * taps_, of_filter),
            nested(response, taps, positions_, of_response),
            [*this](int64_t group, int64_t input) { return image_at(0, group) + input * elements_; },
            [*this, phase, count](int64_t column) {
              return image_at(column / count, 0) + phase->elements[column % count];
            }};
  }

  Conv conv_;
  int64_t batch_, inputs_, outputs_, elements_, taps_, positions_;  // the channels are those of one group
  /// For each position and tap, the element under it. For the image side: for each element and tap, the
  /// position.
  std::shared_ptr<const std::vector<int64_t>> links_;
};

}  // namespace

Factor matrices_in(const Tensor& x, int64_t line_axis, int64_t depth_axis) {
  return {x, [x, line_axis, depth_axis](int64_t matrix, int64_t line, int64_t term, Offsets offsets) {
            const Strides& strides = x.strides();
            const int64_t step = strides.end()[depth_axis];
            int64_t offset = line * strides.end()[line_axis] + term * step;
            for (int64_t axis = x.rank() - 2; axis-- > 0; matrix /= x.shape()[axis])
              offset += matrix % x.shape()[axis] * strides[axis];
            for (int64_t& next : offsets) next = offset, offset += step;
          }};
}

MatrixProducts products_of(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.shape().end()[-2], columns = b.shape().back();
  return {element_count(Shape(a.shape().begin(), a.shape().end() - 2)),
          rows,
          columns,
          a.shape().back(),
          matrices_in(a, -2, -1),
          matrices_in(b, -1, -2),
          [rows, columns](int64_t matrix, int64_t row) { return (matrix * rows + row) * columns; },
          in_order};
}

std::vector<MatrixProducts> products_of(const Conv& conv, const Tensor& first, const Tensor& second,
                                        const Shape& result) {
  const Tensor a = first.contiguous(), b = second.contiguous();
  switch (conv.side) {
    case Conv::Side::response: return {Unfolded(conv, a.shape(), b.shape(), result).response(a, b)};
    case Conv::Side::filter: return {Unfolded(conv, a.shape(), result, b.shape()).filter(a, b)};
    case Conv::Side::image: break;
  }
  return Unfolded(conv, result, b.shape(), a.shape()).image(a, b);
}

}  // namespace halfulp::emulated
