#include <algorithm>
#include <chrono>

#include <fmt/core.h>

#include "cli/manifest.hpp"
#include "cli/terminal.hpp"
#include "io/file.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

using io::Json;
using io::JsonArray;

constexpr std::int64_t shown = 6;

/// The elements of a result that `ideal` did not settle.
struct Uncertified {
  explicit Uncertified(const Enclosure& enclosure) {
    for (std::int64_t i = 0; i < enclosure.uncertified.size(); ++i) {
      if (enclosure.uncertified.bits_at(i) != 0 && ++count <= shown) first.push_back(i);
    }
  }
  std::int64_t count = 0;
  std::vector<std::int64_t> first;
};

Json element_json(const Tensor& tensor, std::int64_t position) {
  if (tensor.dtype() == boolean) return tensor.integer_at(position) != 0;
  if (is_floating(tensor.dtype())) return tensor.at(position);
  if (tensor.dtype() == u64) return tensor.bits_at(position);
  return tensor.integer_at(position);
}

Json json_of(const io::Result& result) {
  JsonArray values;
  for (std::int64_t i = 0; i < std::min(shown, result.tensor.size()); ++i)
    values.push_back(element_json(result.tensor, i));
  io::JsonObject json = digest_of(result.name, result.tensor);
  json["values"] = std::move(values);
  if (!result.enclosure) return json;

  const Uncertified uncertified(*result.enclosure);
  JsonArray enclosures;
  for (const std::int64_t i : uncertified.first) {
    enclosures.push_back({{"index", io::array_of(index_of(i, result.tensor.shape()))},
                          {"lower", result.enclosure->lower.at(i)},
                          {"upper", result.enclosure->upper.at(i)}});
  }
  json.insert({{"uncertified", uncertified.count}, {"enclosures", std::move(enclosures)}});
  return json;
}

std::string text_of(const io::Results& results) {
  Rows rows;
  std::string notes;
  for (const auto& [name, tensor, enclosure] : results) {
    const std::string type = to_string(tensor.type());
    rows.push_back({printable(name), type, sha256(tensor), to_string(tensor).substr(type.size() + 1)});
    if (!enclosure) continue;
    const Uncertified uncertified(*enclosure);
    notes += fmt::format("{}: {} of {} elements are uncertified\n", printable(name), uncertified.count,
                         tensor.size());
    for (const std::int64_t i : uncertified.first) {
      notes += fmt::format("  {} lies in [{}, {}]\n", to_string(index_of(i, tensor.shape())),
                           element_to_string(enclosure->lower, i), element_to_string(enclosure->upper, i));
    }
  }
  return table(rows) + notes;
}

class RunCommand final : public Command {
 public:
  void declare(Options& options) override {
    what_.declare(options);
    options.text("--out", "FILE", out_, "Write the results: safetensors, or .npz");
    options.text("--manifest", "FILE", manifest_, "Write the digests that `halfulp verify` replays");
    how_.declare(options);
    options.flag("--trap", trap_, "Stop at the first node that makes a NaN or an infinity");
    options.integer("--repeat", 1, 1'000'000'000, repeat_, "Compute N times, and report the time");
    options.flag("--json", json_, "Print JSON");
  }

  void list_outputs(io::Outputs& outputs) const override {
    outputs.add_file("--out", out_);
    outputs.add_file("--manifest", manifest_);
  }

  Status run() override {
    if (!manifest_.empty() && what_.numerics == "fast") {
      throw UsageError("`fast` promises no particular bits, so --manifest has nothing to pin; use `exact`");
    }
    if (const std::string extension = io::extension_of(out_);
        extension == ".onnx" || extension == ".halfulp") {
      throw UsageError("--out writes tensors, not a model; end it in .safetensors or .npz");
    }
    std::string model_sha256;
    const Model::Bound bound = what_.model.load(manifest_.empty() ? nullptr : &model_sha256).bound;
    const io::Job job(bound, what_.request());
    try {
      compute(job);
    } catch (const TrapError& error) {
      warn(error.what());
      return Status::fault;
    }

    const std::string text = report();
    // The manifest waits for the results, so that a failure leaves both older files.
    std::optional<io::OutputFile> manifest;
    if (!manifest_.empty()) {
      manifest.emplace(manifest_);
      manifest->write(io::stored(manifest_of(manifest_, what_, model_sha256, bound, results_), true));
      manifest->flush();
    }
    if (!out_.empty())
      save_tensors(out_, io::with_enclosures(results_), {{"halfulp.numerics", what_.numerics}});
    if (manifest) manifest->commit();
    print(text);
    const bool certified = std::none_of(results_.begin(), results_.end(),
                                        [](const io::Result& result) { return result.enclosure; });
    return certified ? Status::success : Status::inconclusive;
  }

 private:
  void compute(const io::Job& job) {
    Progress progress("running");
    Execution execution = how_.execution();
    execution.trap = trap_;
    if (repeat_ <= 1) execution.progress = std::ref(progress);
    for (std::int64_t done = 0; done < std::max<std::int64_t>(repeat_, 1); ++done) {
      if (done > 0) progress(done, repeat_);
      results_.clear();
      const auto start = std::chrono::steady_clock::now();
      results_ = job.run(execution);
      seconds_.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      total_seconds_ += seconds_.back();
    }
    std::sort(seconds_.begin(), seconds_.end());
  }

  std::string report() const {
    const double median = seconds_[seconds_.size() / 2];
    if (!json_) {
      if (repeat_ == 0) return text_of(results_);
      return fmt::format("{}time: {} runs in {}; median {}, fastest {}\n", text_of(results_), repeat_,
                         seconds_text(total_seconds_), seconds_text(median), seconds_text(seconds_[0]));
    }
    JsonArray results;
    for (const io::Result& result : results_) results.push_back(json_of(result));
    io::JsonObject json{
        {"contract", contract_version}, {"numerics", what_.numerics}, {"results", std::move(results)}};
    if (repeat_ > 0) {
      json["repeat"] = repeat_;
      json["seconds"] = {{"total", total_seconds_}, {"median", median}, {"fastest", seconds_[0]}};
    }
    return io::indented(json);
  }

  RunOptions what_;
  ExecutionOptions how_;
  std::string out_;
  std::string manifest_;
  std::int64_t repeat_ = 0;
  bool trap_ = false;
  bool json_ = false;

  io::Results results_;
  std::vector<double> seconds_;
  double total_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace halfulp::cli
