#include "check/regions/jobs.hpp"

#include <deque>

#include "check/judging.hpp"
#include "check/regions/groups.hpp"
#include "check/regions/history.hpp"
#include "check/regions/packing.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/parallel.hpp"

namespace halfulp {
namespace checking {
namespace {

/// A job ends once it has this share of the work, or this many bytes.
constexpr double share_of_job = 1.0 / 256;
constexpr std::size_t bytes_of_job = 4 << 20;
/// No more is sent while jobs of this many bytes are out, unless they are fewer than two.
constexpr std::size_t most_bytes_out = 256 << 20;

class Dispatcher {
 public:
  Dispatcher(const TiledSubject& subject, const CheckOptions& options)
      : subject_(subject),
        options_(options),
        groups_(groups_of(subject.regions)),
        history_(subject, options.execution) {
    for (const Group& group : groups_) work_ += group.work;
  }

  std::vector<Judgement> run() && {
    for (const Group& group : groups_) {
      const Regions regions = subject_.regions.of_claims(group.claims);
      const Uncut uncut = [&](std::size_t claim) { return history_.at(group.claims[claim]); };
      if (options_.executor) {
        add_to_job(regions, uncut, group.work);
      } else {
        judge_here(regions, uncut, group.work);
      }
    }
    if (!job_.empty()) submit();
    while (!out_.empty()) receive();
    report_progress(work_);
    return std::move(judgements_);
  }

 private:
  struct Submitted {
    std::function<std::string()> result;
    std::size_t bytes;
    double work;
  };

  void report_progress(double work) {
    if (work_ > 0)
      shown_ = std::max(shown_, static_cast<std::int64_t>((progress_steps - 1) * (work / work_)));
    if (options_.execution.progress) options_.execution.progress(shown_, progress_steps);
  }

  void take(std::vector<Judgement> judgements, double work) {
    std::ranges::move(judgements, std::back_inserter(judgements_));
    done_ += work;
  }

  void judge_here(const Regions& regions, const Uncut& uncut, double work) {
    CheckOptions options = options_;
    options.execution.progress = [&](std::int64_t done, std::int64_t total) {
      report_progress(done_ + work * static_cast<double>(done) / static_cast<double>(total));
    };
    take(judge(regions, uncut, options), work);
  }

  void add_to_job(const Regions& regions, const Uncut& uncut, double work) {
    report_progress(done_);
    if (job_.empty()) job_ = packed_options(options_);
    job_ += packed_regions(regions, uncut);
    job_work_ += work;
    if (job_.size() >= bytes_of_job || job_work_ >= share_of_job * work_) submit();
  }

  void submit() {
    const std::size_t bytes = job_.size();
    out_.push_back({options_.executor(std::exchange(job_, {})), bytes, std::exchange(job_work_, 0)});
    for (bytes_out_ += bytes; bytes_out_ > most_bytes_out && out_.size() > 2;) receive();
  }

  void receive() {
    const Submitted job = std::move(out_.front());
    out_.pop_front();
    bytes_out_ -= job.bytes;
    take(unpacked_judgements(job.result()), job.work);
    report_progress(done_);
  }

  const TiledSubject& subject_;
  const CheckOptions& options_;
  std::vector<Group> groups_;
  History history_;
  std::vector<Judgement> judgements_;
  double work_ = 0, done_ = 0;
  std::int64_t shown_ = 0;

  std::string job_;
  double job_work_ = 0;
  std::deque<Submitted> out_;
  std::size_t bytes_out_ = 0;
};

}  // namespace

std::vector<Judgement> judge_all(const TiledSubject& subject, const CheckOptions& options) {
  std::vector<Judgement> judgements = Dispatcher(subject, options).run();
  if (judgements.size() != subject.claims.size())
    throw UsageError("the executor did not give back what judge_job made of each job");
  return judgements;
}

}  // namespace checking

std::string judge_job(std::string_view job) {
  const DefaultFloatEnvironment environment;
  std::vector<checking::Judgement> judgements;
  checking::for_each_packed(
      job, [&](const checking::Regions& regions, const checking::Uncut& uncut, const CheckOptions& options) {
        with_threads(options.execution.threads, [&] {
          std::ranges::move(checking::judge(regions, uncut, options), std::back_inserter(judgements));
        });
      });
  return checking::packed_judgements(judgements);
}

}  // namespace halfulp
