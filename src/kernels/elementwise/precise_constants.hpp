// Written by generate_polynomials.py.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace halfulp::kernels::elementwise {

/// Σ (high[i] + low[i])·(v - centre)^i is within a relative 2^-77 of a positive function f. Horner's rule in
/// plain doubles on the terms past `Head` adds less than another 2^-77. The terms' magnitudes add up to less
/// than 8·min f.
template <std::size_t N, std::size_t Head>
struct PrecisePolynomial {
  double centre;
  std::array<double, N> high;
  std::array<double, Head> low;
};

// clang-format off
inline constexpr double ln_two[] = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
inline constexpr double half_pi[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};

/// 2/π in base 2^64, from its integer part on.
inline constexpr std::uint64_t two_over_pi_words[] =
    {0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
     0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
     0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
     0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
     0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
     0xf0cfbc209af4361d};

/// (exp(v) - 1) / v, for v from -0.34765625 to 0.34765625
inline constexpr PrecisePolynomial<15, 7> precise_expm1_polynomial = {
    0x0p0,
    {0x1p0, 0x1p-1, 0x1.5555555555555p-3, 0x1.5555555555555p-5,
     0x1.1111111111111p-7, 0x1.6c16c16c16c19p-10, 0x1.a01a01a01a01bp-13, 0x1.a01a01a018b67p-16,
     0x1.71de3a556bd76p-19, 0x1.27e4fb7e14631p-22, 0x1.ae6456857c049p-26, 0x1.1eed6b94f08fdp-29,
     0x1.61243fe64d929p-33, 0x1.945a95a7571b2p-37, 0x1.af37084409c04p-41},
    {0x1p-220, 0x1.3f62b024f8e7cp-76, 0x1.555557ae6f93fp-57, 0x1.5494a72cd2738p-59,
     0x1.105bbfa1e4f27p-63, -0x1.2472fdb292f56p-65, -0x1.39f87f272ec0bp-73}};

/// ln((1 + s) / (1 - s)) / s at v = s², for v from 0 to 0.029541015625
inline constexpr PrecisePolynomial<11, 5> precise_log_polynomial = {
    0x0p0,
    {0x1p1, 0x1.5555555555555p-1, 0x1.999999999999ap-2, 0x1.2492492492446p-2,
     0x1.c71c71c72678cp-3, 0x1.745d173fa5463p-3, 0x1.3b13b398cc41ap-3, 0x1.11107c3673e01p-3,
     0x1.e210be19bdeedp-4, 0x1.aa9aa0a49f369p-4, 0x1.c536458537914p-4},
    {0x1.be522b7162e7bp-81, 0x1.5547632abab86p-55, -0x1.0627fd5f39ca5p-56, 0x1.5158f71969e39p-56,
     -0x1.a9d44e8ac5508p-58}};

/// erfc(x) exp(x²) / v at v = 1 / (x + 4), for v from 0.03173828125 to 0.25
inline constexpr PrecisePolynomial<32, 18> precise_erfc_polynomial = {
    0x1.2p-3,
    {0x1.3b35b725c71c9p0, 0x1.32b1220caf334p3, 0x1.02bfff5f3fe78p6, 0x1.792f364cf2bb8p8,
     0x1.d671b460d55aap10, 0x1.eccbcbc66a155p12, 0x1.a267a16203108p14, 0x1.0a65e66cf4bb7p16,
     0x1.8c9813f7690dfp16, -0x1.cb1666b386596p15, -0x1.69f6ccee591a8p19, -0x1.4840e7f496b2cp20,
     0x1.0d0639f5a7d66p21, 0x1.90cef5c352045p23, 0x1.50988019912dfp21, -0x1.7374a23d50076p26,
     -0x1.b49109250fcd1p26, 0x1.598e8c2c0f604p29, 0x1.430a37f5de172p30, -0x1.6605883b8816fp32,
     -0x1.870ae75decab9p33, 0x1.aac3d8929ea9ep35, 0x1.a6f31156c19ep36, -0x1.1cca0dee860e7p39,
     -0x1.80200c3108fbbp39, 0x1.8efa2a2c402eap42, 0x1.b32a1f5cbff6bp41, -0x1.0c088b0c676c9p46,
     0x1.eff3b2f766248p42, 0x1.2984825b18731p49, -0x1.96dbd008b7513p47, -0x1.8601a8837c912p51},
    {0x1.55843b20a9525p-57, 0x1.289eb23ba270bp-53, -0x1.7f7967078134bp-48, 0x1.2ac9b30643a7bp-46,
     0x1.c549c4285a15ap-45, 0x1.e2585600a0d5ap-42, 0x1.4fbeb3dc6c4f1p-40, -0x1.5185b97268b9bp-39,
     -0x1.b83ee9a1f981bp-38, 0x1.e99403620272ep-41, 0x1.8140295e56048p-38, 0x1.f8a9ae38ee366p-35,
     -0x1.d917c9ad5ab2p-37, -0x1.55edb32889888p-31, 0x1.7fe0ae4394514p-34, -0x1.aeaf5e571d686p-28,
     0x1.9bc4065086c02p-29, 0x1.70e81cda1e399p-27}};

/// erf(x) / x at v = x², for v from 0 to 0.25
inline constexpr PrecisePolynomial<12, 7> precise_erf_polynomial = {
    0x0p0,
    {0x1.20dd750429b6dp0, -0x1.812746b0379e7p-2, 0x1.ce2f21a042be2p-4, -0x1.b82ce31288b4ep-6,
     0x1.565bcd0e6a387p-8, -0x1.c02db4002d265p-11, 0x1.f9a326f0e22dep-14, -0x1.f4d2599d0a165p-17,
     0x1.b9e644282c75dp-20, -0x1.5f629a47e1656p-23, 0x1.f9d3dea464774p-27, -0x1.2d3aacffc2004p-30},
    {0x1.1ae3a85ababbp-56, 0x1.ee19711c692a7p-57, -0x1.3233ce05776e5p-58, -0x1.3d72365576691p-64,
     0x1.0c7c128317d6bp-63, -0x1.1ccf9a45b9308p-67, 0x1.123813b1dfeb5p-68}};

/// sin(x) / x at v = x², for v from 0 to 0.625
inline constexpr PrecisePolynomial<9, 5> precise_sin_polynomial = {
    0x0p0,
    {0x1p0, -0x1.5555555555555p-3, 0x1.1111111111111p-7, -0x1.a01a01a01a014p-13,
     0x1.71de3a556bab3p-19, -0x1.ae64567d85dc9p-26, 0x1.61245ec67f12cp-33, -0x1.ae7b5c04f26e6p-41,
     0x1.91daca9a51718p-49},
    {-0x1.1892d2e652163p-80, -0x1.55531d2aad707p-57, 0x1.f2c8adfdd13f1p-64, 0x1.219989bb40969p-69,
     -0x1.00e1c76dd6703p-73}};

/// cos(x) at v = x², for v from 0 to 0.625
inline constexpr PrecisePolynomial<10, 6> precise_cos_polynomial = {
    0x0p0,
    {0x1p0, -0x1p-1, 0x1.5555555555555p-5, -0x1.6c16c16c16c17p-10,
     0x1.a01a01a01a012p-16, -0x1.27e4fb778942p-22, 0x1.1eed8efe468d6p-29, -0x1.939747abdd797p-37,
     0x1.ae7b54a2483cep-45, -0x1.65343f0db1c8ap-53},
    {-0x1.188df47274afdp-87, 0x1.5eb20d3073401p-79, 0x1.5550cfff9c5d1p-59, 0x1.05e29d12264fbp-64,
     0x1.edfde9ac6747bp-70, 0x1.61cc302bca04dp-76}};

/// atan(x) / x at v = x², for v from 0 to 0.171875
inline constexpr PrecisePolynomial<17, 9> precise_atan_polynomial = {
    0x0p0,
    {0x1p0, -0x1.5555555555555p-2, 0x1.999999999999ap-3, -0x1.2492492492491p-3,
     0x1.c71c71c71c5ep-4, -0x1.745d1745cbf85p-4, 0x1.3b13b13a12a2dp-4, -0x1.111110f049d44p-4,
     0x1.e1e1dbda776f7p-5, -0x1.af280311596ebp-5, 0x1.8613112e8d1f8p-5, -0x1.63f897b3d7ec3p-5,
     0x1.4630ca8c6f971p-5, -0x1.274377217865cp-5, 0x1.f3d0346c041e8p-6, -0x1.57308512d1643p-6,
     0x1.0f3a46ced9cd4p-7},
    {-0x1.be85250ac30e2p-84, -0x1.5553e6a0a15d2p-56, -0x1.9fdc05bd141d3p-57, 0x1.1b9f719c15d54p-59,
     -0x1.ab57946bea2efp-60, -0x1.79d753fb98e6p-58, -0x1.7daa1b0c66018p-58, 0x1.99a219ff88d54p-58,
     0x1.86230f1d0c182p-59}};
// clang-format on

}  // namespace halfulp::kernels::elementwise
