#include <mpfr.h>

#include <bit>
#include <cmath>

#include "support/tensors.hpp"
#include "tensor/formats.hpp"
#include "tensor/text.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

double rounded_by_mpfr(double value, DType dtype) {
  const NumberFormat& format = format_of(dtype);
  const mpfr_exp_t emin = mpfr_get_emin();
  mpfr_set_emin(format.min_exponent - format.precision + 2);
  mpfr_t x;
  mpfr_init2(x, format.precision);
  mpfr_subnormalize(x, mpfr_set_d(x, value, MPFR_RNDN), MPFR_RNDN);
  mpfr_set_emin(emin);
  const double result = mpfr_get_d(x, MPFR_RNDN);
  mpfr_clear(x);
  if (std::abs(result) <= format.largest) return result;
  return format.has_infinity ? std::copysign(inf, value) : nan;
}

TEST(Formats, RoundLikeMpfrAtAndAroundEveryTie) {
  for (const DType dtype : {f32, f16, bf16, f8e4m3fn, f8e5m2}) {
    const std::uint64_t last = encode_float(format_of(dtype).largest, dtype);
    for (std::uint64_t bits = 0; bits <= last; bits += dtype == f32 && bits > 64 ? 65521 : 1) {
      const double low = decode_float(bits, dtype);
      const double gap =
          bits < last ? decode_float(bits + 1, dtype) - low : low - decode_float(bits - 1, dtype);
      const double tie = low + gap / 2;
      ASSERT_EQ(encode_float(low, dtype), bits);
      for (const double x :
           {low, tie, -tie, std::nextafter(tie, 0), std::nextafter(tie, inf), tie * 0x1p-60}) {
        ASSERT_EQ(std::bit_cast<std::uint64_t>(round_to(x, dtype)),
                  std::bit_cast<std::uint64_t>(rounded_by_mpfr(x, dtype)))
            << dtype << " " << x;
      }
    }
  }
}

TEST(Formats, EveryNanBecomesThePositiveQuietOne) {
  EXPECT_EQ(encode_float(-nan, f64), 0x7ff8000000000000U);
  EXPECT_EQ(encode_float(-nan, f32), 0x7fc00000U);
  EXPECT_EQ(encode_float(-nan, f16), 0x7e00U);
  EXPECT_EQ(encode_float(-nan, bf16), 0x7fc0U);
  EXPECT_EQ(encode_float(-nan, f8e5m2), 0x7eU);
  EXPECT_EQ(encode_float(-inf, f8e4m3fn), 0x7fU);
}

TEST(Tensor, ViewsReadInRowMajorOrder) {
  const Tensor x = Tensor::of({2, 3}, {0, 1, 2, 3, 4, 5});
  const Tensor turned = permuted(x, {1, 0});
  EXPECT_EQ(turned.data(), x.data());
  EXPECT_TRUE(same_bits(turned.contiguous(), Tensor::of({3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_TRUE(same_bits(reshaped(turned, {2, 3}), Tensor::of({2, 3}, {0, 3, 1, 4, 2, 5})));
  EXPECT_EQ(reshaped(turned, {3, 1, 2}).data(), x.data());
  EXPECT_TRUE(same_bits(x.view({3}, {-2}, 5), Tensor::of({3}, {5, 3, 1})));
}

TEST(Tensor, RefusesWhatDoesNotFit) {
  EXPECT_TRUE(refuses<ShapeError>([] { Tensor::of({2, 2}, {1, 2, 3}); }, "needs 4 values"));
  EXPECT_TRUE(refuses<ValueError>([] { Tensor::of({}, {1.5}, i32); }, "not a value of i32"));
  EXPECT_TRUE(refuses<ValueError>([] { Tensor::of_integers({}, {-1}, u8); }, "not a value of u8"));
  EXPECT_TRUE(refuses<ShapeError>([] { Tensor::of({2}, {1, 2}).view({2}, {2}); }, "outside its storage"));
  EXPECT_TRUE(refuses<LimitError>([] { Tensor::filled({f32, {1 << 30, 1 << 30}}, 0); }, "limit"));
}

TEST(Text, DigestIsTheSha256OfTheBytes) {
  // The "abc" vector of FIPS 180.
  EXPECT_EQ(sha256(Tensor::of_integers({3}, {'a', 'b', 'c'}, u8)),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Text, NamesCannotControlATerminal) {
  EXPECT_EQ(printable("é\x1b[0m\n\xff\xc2\x9b"), "é\\x1b[0m\\x0a\\xff\\xc2\\x9b");
}

TEST(Text, ElementsPrintInTheFewestDigits) {
  EXPECT_EQ(to_string(Tensor::of({4}, {0.1, -0.0, 100, inf}, f16)), "f16[4] {0.1, -0, 100, inf}");
}

}  // namespace
}  // namespace halfulp::test
