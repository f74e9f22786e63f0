// Written by generate_polynomials.py.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace halfulp::kernels::elementwise {

/// P(v) = Σ coefficients[i]·(v - centre)^i stands for a positive function f.
template <std::size_t N>
struct Polynomial {
  double low, high, centre;
  /// In real arithmetic, |P(v) - f(v)| ≤ error·f(v) for v from `low` to `high`.
  double error;
  /// What evaluating it adds, if term i meets at most 2i + 6 roundings:
  /// Σ (2i + 6)·2^-53·|coefficients[i]|·max|v - centre|^i / min f.
  double rounding;
  std::array<double, N> coefficients;
};

// clang-format off
/// (exp(v) - 1) / v
inline constexpr Polynomial<10> expm1_polynomial = {
    .low = -0x1.64p-2, .high = 0x1.64p-2, .centre = 0x0p0,
    .error = 0x1.fp-50, .rounding = 0x1.4p-50,
    .coefficients =
    {0x1.0000000000006p0, 0x1.0000000000001p-1, 0x1.5555555550bb7p-3, 0x1.5555555553ccdp-5,
     0x1.1111112419791p-7, 0x1.6c16c178c62c3p-10, 0x1.a019936a2f8a1p-13, 0x1.a019b82b48e6cp-16,
     0x1.72e2a6e3b11a5p-19, 0x1.2892912d128cap-22}};

/// ln((1 + s) / (1 - s)) / s at v = s²
inline constexpr Polynomial<6> log_polynomial = {
    .low = 0x0p0, .high = 0x1.e4p-6, .centre = 0x0p0,
    .error = 0x1.1p-45, .rounding = 0x1.bp-51,
    .coefficients =
    {0x1.fffffffffff0dp0, 0x1.5555555676674p-1, 0x1.9999961f588ffp-2, 0x1.24943d802eb16p-2,
     0x1.c61f18dfede3fp-3, 0x1.91ae8e7723df5p-3}};

/// erfc(x) exp(x²) / v at v = 1 / (x + 4)
inline constexpr Polynomial<18> erfc_polynomial = {
    .low = 0x1.04p-5, .high = 0x1p-2, .centre = 0x1.2p-3,
    .error = 0x1.4p-44, .rounding = 0x1.fp-48,
    .coefficients =
    {0x1.3b35b725c724dp0, 0x1.32b1220caf354p3, 0x1.02bfff5f390bap6, 0x1.792f364cf7165p8,
     0x1.d671b4649b194p10, 0x1.eccbcbc328eb6p12, 0x1.a267a094ccc17p14, 0x1.0a65e732b962fp16,
     0x1.8c986bbc3b379p16, -0x1.cb193444762d5p15, -0x1.6a016a0e1757bp19, -0x1.482a6720e4347p20,
     0x1.0e8c9461f9c88p21, 0x1.8f26da277ee61p23, 0x1.95fed52985467p20, -0x1.610435f22eaa3p26,
     -0x1.c99538c1ff6e6p25, 0x1.cbde740773c1ep28}};

/// erf(x) / x at v = x²
inline constexpr Polynomial<30> erf_polynomial = {
    .low = 0x0p0, .high = 0x1.cp4, .centre = 0x1.cp3,
    .error = 0x1.5p-44, .rounding = 0x1.ap-47,
    .coefficients =
    {0x1.11acec28fcd5ap-2, -0x1.38c5583888264p-7, 0x1.0c149e3479c2fp-11, -0x1.fe893092e5057p-16,
     0x1.fe293dc22a1cp-20, -0x1.05c4d544febb4p-23, 0x1.10a283fd88934p-27, -0x1.1dabecbe4bdb3p-31,
     0x1.2ac4918dad37fp-35, -0x1.357b7615654bfp-39, 0x1.3b3217656b7c4p-43, -0x1.399d9e53b02d4p-47,
     0x1.2f4fedb951a59p-51, -0x1.1b94c29a283f8p-55, 0x1.fddc5851f759fp-60, -0x1.bb48a8c4a9bbbp-64,
     0x1.7883110d96a32p-68, -0x1.2bdd52e019b11p-72, 0x1.a9cb49fd80febp-77, -0x1.4453c28f277adp-81,
     0x1.2f074009db0ccp-85, -0x1.830cbf70fe7cfp-90, 0x1.925fdf5ee76c7p-97, -0x1.edbec0a22526bp-101,
     0x1.e1144dab34e0fp-103, -0x1.e73fdb4636bcep-108, -0x1.f668595e2c2ccp-113, 0x1.a58265ebd0133p-118,
     0x1.2ad626baee56ap-121, -0x1.1dc7bde230175p-126}};
// clang-format on

}  // namespace halfulp::kernels::elementwise
