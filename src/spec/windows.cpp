#include "spec/structure.hpp"

namespace halfulp::spec {
namespace {

using namespace primitive;
using std::int64_t;

/// Tap `tap` of the window at `position` falls on image element `element`. Each is row-major over the spatial
/// axes.
struct Link {
  int64_t position = 0, tap = 0, element = 0;
};

/// A window on an image: lists the links that share a position, a tap or an element.
class Sliding {
 public:
  Sliding(Window window, Shape image, Shape positions)
      : window_(std::move(window)), image_(std::move(image)), positions_(std::move(positions)) {}

  int64_t elements() const { return element_count(image_); }
  int64_t positions() const { return element_count(positions_); }
  int64_t taps() const { return element_count(window_.size); }

  std::vector<Link> at_position(int64_t position) const {
    return combine(position, positions_, [&](std::size_t axis, int64_t p, const auto& offer) {
      for (int64_t t = 0; t < window_.size[axis]; ++t) offer(p, t);
    });
  }
  std::vector<Link> at_tap(int64_t tap) const {
    return combine(tap, window_.size, [&](std::size_t axis, int64_t t, const auto& offer) {
      for (int64_t p = 0; p < positions_[axis]; ++p) offer(p, t);
    });
  }
  std::vector<Link> at_element(int64_t element) const {
    return combine(element, image_, [&](std::size_t axis, int64_t i, const auto& offer) {
      for (int64_t t = window_.size[axis]; t-- > 0;) {
        const int64_t reach = i - element_under(axis, 0, t);
        const int64_t p = reach / window_.stride[axis];
        if (reach >= 0 && reach % window_.stride[axis] == 0 && p < positions_[axis]) offer(p, t);
      }
    });
  }

  /// The element under a tap that is not in the padding.
  int64_t element_under(int64_t position, int64_t tap) const {
    int64_t element = 0;
    int64_t spacing = 1;
    for (std::size_t axis = image_.size(); axis-- > 0; spacing *= image_[axis]) {
      element += element_under(axis, position % positions_[axis], tap % window_.size[axis]) * spacing;
      position /= positions_[axis];
      tap /= window_.size[axis];
    }
    return element;
  }

 private:
  int64_t element_under(std::size_t axis, int64_t p, int64_t t) const {
    return p * window_.stride[axis] + t * window_.dilation[axis] - window_.pad_before[axis];
  }

  /// Every combination of the (position, tap) pairs that `along` offers on each axis for the index of `key`
  /// there, without those in the padding.
  template <class Along>
  std::vector<Link> combine(int64_t key, const Shape& extents, const Along& along) const {
    std::vector<Link> links(1);
    Link spacing{1, 1, 1};
    for (std::size_t axis = image_.size(); axis-- > 0; key /= extents[axis]) {
      std::vector<Link> wider;
      along(axis, key % extents[axis], [&](int64_t p, int64_t t) {
        const int64_t i = element_under(axis, p, t);
        if (i < 0 || i >= image_[axis]) return;
        for (const Link& inner : links) {
          wider.push_back({inner.position + p * spacing.position, inner.tap + t * spacing.tap,
                           inner.element + i * spacing.element});
        }
      });
      links = std::move(wider);
      spacing = {spacing.position * positions_[axis], spacing.tap * window_.size[axis],
                 spacing.element * image_[axis]};
    }
    return links;
  }

  Window window_;
  Shape image_, positions_;
};

Shape spatial(const Shape& shape, const Window& window) {
  return {shape.end() - std::ssize(window.size), shape.end()};
}

Sliding unpadded(Window window, const Shape& image) {
  window.pad_before = window.pad_after = Shape(image.size(), 0);
  Shape positions;
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    positions.push_back(window.positions(axis, image[axis]));
  }
  return {window, image, positions};
}

/// The three sides of a convolution, and where their elements lie.
struct ConvForm {
  ConvForm(const Conv& conv, const Shape& image, const Shape& filter, const Shape& response)
      : sliding(conv.window, spatial(image, conv.window), spatial(response, conv.window)),
        batch(image[0]),
        inputs(image[1]),
        outputs(filter[0]),
        group_inputs(filter[1]),
        group_outputs(outputs / conv.groups),
        elements(sliding.elements()),
        taps(sliding.taps()),
        positions(sliding.positions()) {}

  int64_t image(int64_t n, int64_t c, const Link& link) const {
    return (n * inputs + c) * elements + link.element;
  }
  int64_t filter(int64_t o, int64_t c, const Link& link) const {
    return (o * group_inputs + c % group_inputs) * taps + link.tap;
  }
  int64_t response(int64_t n, int64_t o, const Link& link) const {
    return (n * outputs + o) * positions + link.position;
  }

  void response_terms(int64_t position, std::vector<Factors>& products) const {
    const std::vector<Link> links = sliding.at_position(position % positions);
    const int64_t n = position / positions / outputs;
    const int64_t o = position / positions % outputs;
    const int64_t first = o / group_outputs * group_inputs;
    for (int64_t c = first; c < first + group_inputs; ++c) {
      for (const Link& link : links) products.push_back({image(n, c, link), filter(o, c, link)});
    }
  }

  void image_terms(int64_t position, std::vector<Factors>& products) const {
    const std::vector<Link> links = sliding.at_element(position % elements);
    const int64_t n = position / elements / inputs;
    const int64_t c = position / elements % inputs;
    const int64_t first = c / group_inputs * group_outputs;
    for (int64_t o = first; o < first + group_outputs; ++o) {
      for (const Link& link : links) products.push_back({response(n, o, link), filter(o, c, link)});
    }
  }

  void filter_terms(int64_t position, std::vector<Factors>& products) const {
    const std::vector<Link> links = sliding.at_tap(position % taps);
    const int64_t o = position / taps / group_inputs;
    const int64_t c = o / group_outputs * group_inputs + position / taps % group_inputs;
    for (int64_t n = 0; n < batch; ++n) {
      for (const Link& link : links) products.push_back({image(n, c, link), response(n, o, link)});
    }
  }

  Sliding sliding;
  int64_t batch, inputs, outputs, group_inputs, group_outputs, elements, taps, positions;
};

}  // namespace

Structure structure_of(const Conv& conv, const Signature& signature) {
  const Shape& first = signature.operands[0];
  const Shape& second = signature.operands[1];
  const auto side = [](ConvForm form, auto terms) {
    return Contracted{[form = std::move(form), terms](int64_t position, std::vector<Factors>& products) {
      products.clear();
      (form.*terms)(position, products);
    }};
  };
  switch (conv.side) {
    case Conv::Side::response:
      return side({conv, first, second, signature.result}, &ConvForm::response_terms);
    case Conv::Side::image: return side({conv, signature.result, second, first}, &ConvForm::image_terms);
    default: return side({conv, first, signature.result, second}, &ConvForm::filter_terms);
  }
}

Structure structure_of(const MaxPool& pool, const Signature& signature) {
  const Sliding sliding(pool.window, spatial(signature.operands[0], pool.window),
                        spatial(signature.result, pool.window));
  const int64_t plane = sliding.elements();
  const auto members = [sliding, plane, positions = sliding.positions()](int64_t position,
                                                                         std::vector<Element>& group) {
    group.clear();
    for (const Link& link : sliding.at_position(position % positions)) {
      group.push_back({0, position / positions * plane + link.element});
    }
  };
  return Grouped{pool.indices ? Reduction::argmax : Reduction::max, members, plane};
}

Structure structure_of(const Unfold& unfold, const Signature& signature) {
  const Sliding sliding = unpadded(unfold.window, spatial(signature.operands[0], unfold.window));
  return Moved{[sliding, plane = sliding.elements(), positions = sliding.positions(),
                taps = sliding.taps()](int64_t position) {
    const int64_t window = position / taps;
    return Element{0,
                   window / positions * plane + sliding.element_under(window % positions, position % taps)};
  }};
}

Structure structure_of(const Fold& fold, const Signature& /*signature*/) {
  const Sliding sliding = unpadded(fold.window, fold.image_extents);
  const auto members = [sliding, plane = sliding.elements(), positions = sliding.positions(),
                        taps = sliding.taps()](int64_t position, std::vector<Element>& group) {
    group.clear();
    for (const Link& link : sliding.at_element(position % plane)) {
      group.push_back({0, (position / plane * positions + link.position) * taps + link.tap});
    }
  };
  return Grouped{Reduction::sum, members};
}

}  // namespace halfulp::spec
