#include "witness.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace {

/// An axis of fewer places is repeated.
double at(const Array& x, std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d) {
  return x.numbers[((a % x.shape[0] * x.shape[1] + b % x.shape[1]) * x.shape[2] + c) * x.shape[3] + d];
}

template <class Real>
std::vector<Real> softmax(std::vector<Real> row) {
  const Real top = std::ranges::max(row);
  for (Real& x : row) x = std::exp(x - top);
  const Real sum = std::accumulate(row.begin(), row.end(), Real{});
  for (Real& x : row) x /= sum;
  return row;
}

template <class Real>
std::vector<Real> gelu(const Node& node) {
  std::vector<Real> y;
  for (const Real x : node.source(0).numbers) {
    const Real inner =
        std::sqrt(2 / std::numbers::pi_v<Real>) * (x + static_cast<Real>(0.044715L) * x * x * x);
    const Real up = node.sources[1] ? node.source(1).numbers[y.size()] : 1;
    y.push_back(x / (1 + std::exp(-2 * inner)) * up);
  }
  return y;
}

template <class Real>
std::vector<Real> attention(const Node& node) {
  const Array &q = node.source(0), &k = node.source(1), &v = node.source(2);
  std::vector<Real> y;
  for (std::int64_t query = 0; query < q.shape[2]; ++query) {
    for (std::int64_t head = 0; head < q.shape[1]; ++head) {
      const std::int64_t shared = head / (q.shape[1] / k.shape[1]);
      std::vector<Real> scores;
      for (std::int64_t key = 0; key < k.shape[2]; ++key) {
        Real dot = 0;
        for (std::int64_t i = 0; i < q.shape[3]; ++i)
          dot += Real(at(q, 0, head, query, i)) * Real(at(k, 0, shared, key, i));
        scores.push_back(dot * Real(node.real(0)) +
                         Real(node.sources[3] ? at(node.source(3), 0, head, query, key) : 0));
      }
      const std::vector<Real> weights = softmax(scores);
      for (std::int64_t i = 0; i < v.shape[3]; ++i) {
        Real& sum = y.emplace_back();
        for (std::int64_t key = 0; key < k.shape[2]; ++key)
          sum += weights[key] * Real(at(v, 0, shared, key, i));
      }
    }
  }
  return y;
}

/// The slope of the mean over rows of -sum(labels * log_softmax(logits)), which is ggml's forward operation.
template <class Real>
std::vector<Real> cross_entropy_gradient(const Node& node) {
  const std::vector<double>&logits = node.source(1).numbers, &labels = node.source(2).numbers;
  const std::int64_t width = node.tensor->ne[0];
  const Real factor = Real(node.source(0).numbers[0]) / Real(ggml_nrows(node.tensor));
  std::vector<Real> y;
  for (std::size_t first = 0; first < logits.size(); first += width) {
    const std::vector<Real> p = softmax<Real>({&logits[first], &logits[first] + width});
    const Real mass = std::accumulate(&labels[first], &labels[first] + width, 0.0L);
    for (std::int64_t i = 0; i < width; ++i) y.push_back((mass * p[i] - Real(labels[first + i])) * factor);
  }
  return y;
}

/// g is the cotangent. The other source is the input of an RMS norm, or the result of a softmax.
template <class Real>
std::vector<Real> row_gradient(const Node& node) {
  const std::vector<double>&g = node.source(0).numbers, &x = node.source(1).numbers;
  const std::size_t width = node.tensor->ne[0];
  const Real parameter = node.real(0);
  std::vector<Real> y;
  for (std::size_t first = 0; first < x.size(); first += width) {
    Real along = 0, squares = 0;
    for (std::size_t i = first; i < first + width; ++i) {
      along += Real(g[i]) * Real(x[i]);
      squares += Real(x[i]) * Real(x[i]);
    }
    const Real mean = squares / width + parameter;
    for (std::size_t i = first; i < first + width; ++i) {
      y.push_back(node.is("SOFT_MAX_BACK")
                      ? (Real(g[i]) - along) * Real(x[i]) * parameter
                      : (Real(g[i]) - Real(x[i]) * along / width / mean) / std::sqrt(mean));
    }
  }
  return y;
}

template <class Real>
std::vector<Real> rope(const Node& node) {
  std::vector<Real> y(node.source(0).numbers.begin(), node.source(0).numbers.end());
  const std::int64_t* ne = node.tensor->ne;
  const int pairs = node.integer(1) / 2;
  const bool is_split = node.integer(2) == GGML_ROPE_TYPE_NEOX;
  for (std::int64_t row = 0; row < ggml_nrows(node.tensor); ++row) {
    for (int i = 0; i < pairs; ++i) {
      const Real position = node.source(1).numbers[row / ne[1] % ne[2]];
      const Real factor = node.sources[2] ? node.source(2).numbers[i] : 1;
      const Real angle = position * std::pow(Real(node.real(5)), Real(-i) / pairs) / factor;
      Real &a = y[row * ne[0] + (is_split ? i : 2 * i)], &b = (&a)[is_split ? pairs : 1];
      b = std::exchange(a, a * std::cos(angle) - b * std::sin(angle)) * std::sin(angle) + b * std::cos(angle);
    }
  }
  return y;
}

/// Empty for a node that needs more than these loops have.
template <class Real>
std::vector<Real> computed(const Node& node) {
  if (node.is("GELU") || (node.is("GEGLU") && node.sources[1])) return gelu<Real>(node);
  if (node.is("CROSS_ENTROPY_LOSS_BACK")) return cross_entropy_gradient<Real>(node);
  if (node.is("RMS_NORM_BACK") || node.is("SOFT_MAX_BACK")) return row_gradient<Real>(node);
  if (node.is("ROPE") && node.real(6) == 1 && node.real(7) == 0 && node.real(8) == 1) return rope<Real>(node);
  const bool is_plain = node.real(1) == 0 && node.real(2) == 0 && !node.sources[4] && node.tensor->ne[3] == 1;
  return node.is("FLASH_ATTN_EXT") && is_plain ? attention<Real>(node) : std::vector<Real>();
}

double error_of(const auto& got, const std::vector<long double>& truth) {
  long double errors = 0, norm = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    errors += (got[i] - truth[i]) * (got[i] - truth[i]);
    norm += truth[i] * truth[i];
  }
  return static_cast<double>(std::sqrt(errors / norm));
}

}  // namespace

std::optional<Testimony> testimony_on(const Node& node, const Array& result) {
  const std::vector<long double> truth = computed<long double>(node);
  if (truth.empty()) return std::nullopt;
  return Testimony{error_of(result.numbers, truth), error_of(computed<float>(node), truth)};
}
