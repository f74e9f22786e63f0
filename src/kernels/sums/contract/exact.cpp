#include <bit>
#include <cmath>
#include <cstring>
#include <memory>

#include "kernels/sums/contract/block.hpp"
#include "kernels/sums/contract/rounding.hpp"
#include "kernels/sums/contract/thin.hpp"
#include "tensor/formats.hpp"

// The first two tiers of a contraction. Below, u = 2^-53, and the depth is summed in p chunks of at most n
// terms.
namespace halfulp::kernels::sums {
namespace {

using std::int64_t;
using std::uint64_t;

constexpr double unit_roundoff = 0x1p-53;

/// The memory of one side's `LineBits`.
struct LineBitsMemory {
  LineBitsMemory(int64_t words, int64_t pitch)
      : lowest_bit(pitch),
        masks(3 * words * pitch),
        scan_bits{lowest_bit.data(), masks.data(), masks.data() + words * pitch,
                  masks.data() + 2 * words * pitch, pitch} {
    std::fill_n(lowest_bit.data(), pitch, HUGE_VAL);
  }
  Scratch<double> lowest_bit;
  Scratch<uint64_t> masks;
  LineBits scan_bits;
};

/// A guess from a few elements. Products of widened f32 values have so few bits that many of their sums are
/// ties in f64, and then the bits are better scanned before the first rounding than after it.
bool looks_widened(const Panel<double>& panel) {
  uint64_t bits = 0;
  for (int64_t k = 0; k < std::min<int64_t>(panel.depth, 16); ++k)
    bits |= std::bit_cast<uint64_t>(panel.data[k * panel.pitch]);
  return bits != 0 && std::countr_zero(bits) >= 53 - 24;
}

class ExactBlock : Block<double> {
 public:
  using Block::Block;

  void compute() {
    std::uninitialized_default_construct_n(undecided_.data(), rows);
    if (depth == 0) return copy_addend();
    const Scratch<double> low(dtype == f64 ? sum_count() : 0);
    if (dtype == f64) {
      for (int64_t i = 0; i < rows; ++i) undecided_[i].insert_all(columns);
      undecided_count_ = rows * columns;
      multiply_compensated(low.data());
      if (is_worth_packing_again(undecided_count_) && looks_widened(left.panel) &&
          looks_widened(right.panel)) {
        with_bits([this] { round_again(true); });
      } else {
        round_again(true);
      }
    } else {
      multiply_and_round();
    }
    int64_t after_first = undecided_count_;
    const Scratch<Infinities> infinities(rows * columns);
    const bool has_infinities = is_worth_packing_again(undecided_count_) &&
                                (dtype == f64 || !has_finite_sizes()) &&
                                is_worth_packing_again(open_and_not_finite());
    if (has_infinities) {
      find_infinities(*this, infinities.data());
      settle(infinities.data());
    }
    if (is_worth_packing_again(undecided_count_)) {
      after_first += scan_bits_and_compensate();
      if (has_infinities)
        settle(infinities.data());  // compensation overwrote these, so they are undecided again
    }
    count_tiers(context.tiers, rows * columns - after_first, after_first - undecided_count_,
                undecided_count_);
    if (undecided_count_ > 0) accumulate_undecided(*this, undecided_.data());
  }

 private:
  int64_t chunks() const { return ceil_div(depth, step); }
  int64_t sum_count() const { return round_up(rows, 8) * pitch; }
  /// An element of the last tier costs about as much as packing four lines.
  bool is_worth_packing_again(int64_t elements) const { return elements * 4 > rows + columns; }

  bool has_finite_sizes() const {
    const auto is_finite = [](double x) { return std::isfinite(x); };
    return std::all_of(row_sizes_.data(), row_sizes_.data() + rows, is_finite) &&
           std::all_of(column_sizes_.data(), column_sizes_.data() + columns, is_finite);
  }

  int64_t open_and_not_finite() const {
    int64_t count = 0;
    for (int64_t i = 0; i < rows; ++i)
      undecided_[i].each([&](int64_t j) { count += std::isfinite(sums[i * pitch + j]) ? 0 : 1; });
    return count;
  }

  /// Settles the undecided elements that have an infinite or NaN product.
  void settle(const Infinities* infinities) {
    const uint64_t above = encode_float(HUGE_VAL, dtype);
    const uint64_t below = encode_float(-HUGE_VAL, dtype);
    const uint64_t nan = encode_float(__builtin_nan(""), dtype);
    for (int64_t i = 0; i < rows; ++i) {
      const double* addend = addend_row(i);
      Undecided rest;
      undecided_[i].each([&](int64_t j) {
        Infinities sum = infinities[i * columns + j];
        if (!sum.above && !sum.below) return rest.insert(j, 1);
        if (addend != nullptr && !std::isfinite(addend[j]))
          sum = {sum.above || !(addend[j] < 0), sum.below || !(addend[j] > 0)};
        store_bits(result_at(i, j), size, !sum.below ? above : !sum.above ? below : nan);
        --undecided_count_;
      });
      undecided_[i] = rest;
    }
  }

  bool rounds_in_place() const { return result_columns.runs == 1 && columns % 8 == 0; }

  void clear_sizes() const {
    std::fill_n(row_sizes_.data(), left.panel.pitch, 0);
    std::fill_n(column_sizes_.data(), pitch, 0);
  }

  void copy_addend() {
    for (int64_t i = 0; i < rows; ++i) {
      const double* addend = addend_row(i);
      for (int64_t j = 0; j < columns; ++j) {
        store_bits(result_at(i, j), size, addend != nullptr ? encode_float(addend[j], dtype) : 0);
      }
    }
    count_tiers(context.tiers, rows * columns, 0, 0);
  }

  /// Sums the products and the squares in f64, and returns the most roundings that a product passes through.
  /// Many chunks are summed in groups, to keep that number near n.
  int64_t multiply() {
    const int64_t group = chunks() > 48 ? static_cast<int64_t>(std::sqrt(chunks())) : chunks();
    const Scratch<double> of_group(group < chunks() ? sum_count() : 0);
    for (int64_t chunk = 0; chunk < chunks(); ++chunk) {
      multiply_chunk(chunk * step, chunk < group ? sums.data() : of_group.data(), chunk % group == 0,
                     row_sizes_.data(), column_sizes_.data());
      if (chunk >= group && ((chunk + 1) % group == 0 || chunk + 1 == chunks())) {
        for (int64_t i = 0; i < rows; ++i) {
          for (int64_t j = i * pitch, end = j + columns; j < end; ++j) sums[j] += of_group[j];
        }
      }
    }
    return step + group + chunks() / group;
  }

  // The same without packing the right side, which a few rows would use too little.

  int64_t multiply_across() {
    std::fill_n(sums.data(), (rows == 1 ? 1 : ThinLoops::most_rows) * pitch, -0.0);
    for (int64_t begin = 0; begin < depth; begin += ThinLoops::depth_across) {
      const int64_t count = std::min(ThinLoops::depth_across, depth - begin);
      if (!left.pack(pack, begin, count, row_sizes_.data()))
        measures.add_squares(left.panel, row_sizes_.data());
      const OffsetList places(of.right.depth, begin, count);
      const int64_t ahead = of.right.depth.at(std::min(begin + places.count, depth - 1)) - places.offsets[0];
      thin_.multiply_across(left.panel, of.right.element(right.offset), right.places, places, ahead,
                            sums.data(), pitch, column_sizes_.data());
    }
    return ThinLoops::depth_across + ceil_div(depth, ThinLoops::depth_across);
  }

  int64_t multiply_along() {
    std::fill_n(sums.data(), rows * pitch, -0.0);
    const int64_t most = std::min(depth, ThinLoops::depth_along);
    const int64_t line_step = pitch_for(most, sizeof(double));
    const Scratch<double> memory(round_up(rows, 4) * line_step);
    for (int64_t begin = 0; begin < depth; begin += most) {
      const Panel<double> panel{memory.data(), rows, std::min(most, depth - begin), 1, line_step};
      pack_along(panel, begin);
      measures.add_squares(panel, row_sizes_.data());
      thin_.multiply_along(panel, of.right.element(right.offset + of.right.depth.at(begin)), right.places,
                           sums.data(), pitch, column_sizes_.data());
    }
    return ceil_div(most, thin_.lanes) + 8 + ceil_div(depth, most);
  }

  void pack_along(const Panel<double>& panel, int64_t begin) const {
    constexpr int64_t part = 512;
    static_assert(part <= OffsetList::capacity);
    for (int64_t k = 0; k < panel.depth; k += part) {
      pack(of.left, left.offset, OffsetList(of.left.depth, begin + k, std::min(part, panel.depth - k)),
           left.places, panel.data + k, panel.line_step);
    }
    // `add_squares` takes four lines at a time.
    std::fill(panel.data + rows * panel.line_step, panel.data + round_up(rows, 4) * panel.line_step, 0);
  }

  bool is_dense_across() const { return rows <= ThinLoops::most_rows && right.places.runs * 24 <= columns; }

  /// The first tier for narrow dtypes. Each product is exact, so after at most c roundings the error is at
  /// most c u sum|a b| to first order, and sum|a b| <= |a| |b| (Cauchy-Schwarz). The factor 1.001 covers the
  /// higher orders and the rounding of the norms, for any depth below 2^42.
  ///
  /// If |a| |b| < 2^53 q, where every product is a multiple of q, then every partial sum is a double.
  void multiply_and_round() {
    clear_sizes();
    const int64_t roundings = is_dense_across()                       ? multiply_across()
                              : ThinLoops::goes_along(rows, of.right) ? multiply_along()
                                                                      : multiply();
    measures.take_roots(row_sizes_.data(), rows);
    measures.take_roots(column_sizes_.data(), columns);
    row_.error_scale = static_cast<double>(roundings) * unit_roundoff * 1.001;
    row_.exact_scale = unit_roundoff * 1.001;

    const bool is_finite = has_finite_sizes();
    for (int64_t i = 0; i < rows; ++i) {
      undecided_count_ += round_row(i, rounding_.round_bounded);
      // So many are most likely zeros, and one pass with the bits is quicker than a pass without and one
      // with.
      if (is_finite && is_worth_packing_again(undecided_count_) && undecided_count_ * 8 > (i + 1) * columns) {
        unrounded_rows_ = rows - (i + 1);
        return;
      }
    }
  }

  int64_t round_row(int64_t i, decltype(RoundingLoops::round_bounded) round) {
    select_row(i);
    row_.upcoming = result_at(std::min(i + 4, rows - 1), 0);
    const bool in_place = rounds_in_place();
    const int64_t count = round(row_, in_place ? result_at(i, 0) : rounded_.data(), undecided_[i]);
    if (!in_place) write_places(rounded_.data(), size, result_columns, result_row(i));
    return count;
  }

  /// The first tier for f64, and the second for the others. With m = max|a| max|b| over the whole depth,
  /// each chunk starts from some s <= 4nm, and errs by less than n^2 u^2 s (see `compensate_tile`). With
  /// S = 4npm, the high parts add up to at most S/4, so all low parts together are below r = 2uS (n + p), and
  /// their 2p further additions err by less than 2pu (1.3n + p/4) uS. In all that is below u (n + p) r.
  /// Underflow adds at most 2^-1075 a term, which m >= `least_product` covers.
  ///
  /// If r < 2^53 q, where every product is a multiple of q, then every low part is a double.
  void multiply_compensated(double* low) {
    const Scratch<double> left_sizes(left.panel.pitch);
    const Scratch<double> right_sizes(pitch);
    clear_sizes();
    each_chunk([&](int64_t begin) {
      measures.find_largest(left.panel, left_sizes.data());
      measures.find_largest(right.panel, right_sizes.data());
      for (int64_t i = 0; i < rows; ++i) row_sizes_[i] = std::max(row_sizes_[i], left_sizes[i]);
      for (int64_t j = 0; j < columns; ++j) column_sizes_[j] = std::max(column_sizes_[j], right_sizes[j]);
      loops.multiply_compensated(left.panel, right.panel, left_sizes.data(), right_sizes.data(),
                                 undecided_.data(), sums.data(), low, begin == 0);
    });
    const auto chain = static_cast<double>(compensated_depth + chunks());
    const double low_scale = 8 * unit_roundoff * static_cast<double>(compensated_depth * chunks()) * chain;
    row_.error_scale = unit_roundoff * chain * low_scale;
    row_.exact_scale = unit_roundoff * low_scale;
    low_ = low;
  }

  template <class Round>
  void with_bits(const Round& round) {
    row_.words = ceil_div(depth, 64);
    const LineBitsMemory of_left(row_.words, left.panel.pitch);
    const LineBitsMemory of_right(row_.words, pitch);
    {
      std::optional<PackedOperand<double>> presence;
      if (of.presence) presence.emplace(*of.presence, batch, first_column, columns, step);
      each_chunk([&](int64_t begin) {
        if (presence) presence->pack(pack, begin, right.panel.depth);
        measures.scan_bits(left.panel, nullptr, of_left.scan_bits, begin / 64);
        measures.scan_bits(right.panel, presence ? presence->panel.data : nullptr, of_right.scan_bits,
                           begin / 64);
      });
    }
    row_.left = &of_left.scan_bits;
    row_.right = &of_right.scan_bits;
    round();
    row_.left = row_.right = nullptr;
  }

  /// The second tier. No error bound can settle an exact zero or a tie, so first look for proof that nothing
  /// was rounded. Returns how many of the unrounded rows' results needed more than the error bound.
  int64_t scan_bits_and_compensate() {
    int64_t missed = 0;
    with_bits([&] {
      for (int64_t i = rows - unrounded_rows_; i < rows; ++i) {
        missed += round_row(i, rounding_.round_sparse);
        const int64_t open = undecided_[i].count();
        missed += open;
        undecided_count_ += open;
      }
      round_again(false);
      if (low_ != nullptr || !is_worth_packing_again(undecided_count_)) return;
      const Scratch<double> low(sum_count());
      multiply_compensated(low.data());
      round_again(false);
      low_ = nullptr;
    });
    return missed;
  }

  void select_row(int64_t i) {
    row_.row = i;
    row_.high = &sums[i * pitch];
    row_.low = low_ != nullptr ? &low_[i * pitch] : nullptr;
    row_.addend = addend_row(i);
    row_.row_size = row_sizes_[i];
  }

  void round_again(bool whole_rows) {
    for (int64_t i = 0; i < rows; ++i) {
      if (undecided_[i].empty()) continue;
      select_row(i);
      if (rounds_in_place()) {
        // This may overwrite a settled neighbour of an undecided sum, and then that is undecided again.
        undecided_count_ -= undecided_[i].count();
        undecided_[i] = rounding_.round_with_bits(row_, undecided_[i], result_at(i, 0));
        undecided_count_ += undecided_[i].count();
        continue;
      }
      const Undecided decided =
          undecided_[i].keep_only(rounding_.round_with_bits(row_, undecided_[i], rounded_.data()));
      undecided_count_ -= decided.count();
      if (whole_rows) {
        write_places(rounded_.data(), size, result_columns, result_row(i));
      } else if (size == 4) {
        std::byte* row = result_row(i);
        decided.each(
            [&](int64_t j) { std::memcpy(row + result_columns.offsets[j] * 4, &rounded_[j * 4], 4); });
      } else {
        decided.each([&](int64_t j) { std::memcpy(result_at(i, j), &rounded_[j * size], size); });
      }
    }
  }

  const RoundingLoops& rounding_ = rounding_loops(context.kernels);
  const ThinLoops thin_ = thin_loops(context.kernels, of.right.tensor.dtype());
  const Scratch<double> row_sizes_{left.panel.pitch};
  const Scratch<double> column_sizes_{pitch};
  const Scratch<std::byte> rounded_{pitch * size};
  const Scratch<Undecided> undecided_{rows};
  SumRow row_{.dtype = dtype,
              .columns = columns,
              .column_sizes = column_sizes_.data(),
              .has_padding = of.presence.has_value()};
  int64_t undecided_count_ = 0;
  int64_t unrounded_rows_ = 0;   // the last ones, which wait for the bits
  const double* low_ = nullptr;  // while the sums are compensated
};

}  // namespace

void compute_exactly(const BlockJob& job) { ExactBlock(job).compute(); }

}  // namespace halfulp::kernels::sums
