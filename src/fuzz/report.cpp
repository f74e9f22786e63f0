#include <fmt/core.h>

#include "fuzz/schema.hpp"
#include "render/table.hpp"
#include "tensor/text.hpp"

namespace halfulp {

std::string FuzzReport::text() const {
  render::Rows rows{{"operation", "cases", "derivatives judged: 1st", "2nd", "3rd"}};
  for (const auto& [operation, count, orders] : coverage) {
    auto& cells = rows.emplace_back(std::vector{printable(operation), std::to_string(count)});
    for (const std::int64_t judged : orders) cells.push_back(std::to_string(judged));
    if (count == 0) cells = {cells[0], cells[1], "never reached"};
  }
  std::string text = render::table(rows, "", "lrrrr");
  for (const FuzzFailure& failure : failures) {
    text += fmt::format("\n{} fails in case {}{}: {}\n{}", failure.property, failure.number,
                        failure.occurrences > 1 ? fmt::format(" and {} more", failure.occurrences - 1) : "",
                        printable(failure.message), failure.listing);
    if (!failure.cause.empty()) text += fmt::format("cause: {}\n", failure.cause);
    if (!failure.folder.empty()) text += fmt::format("saved in {}\n", printable(failure.folder));
  }
  text += fmt::format("\n{} cases, ", cases);
  if (unsupported > 0) text += fmt::format("{} unsupported, ", unsupported);
  if (inconclusive > 0) text += fmt::format("{} inconclusive, ", inconclusive);
  if (conventions > 0) text += fmt::format("{} with another convention, ", conventions);
  if (unsupported + inconclusive + conventions == cases) return text + "so nothing was judged\n";
  return text + fmt::format("{} distinct failure{}\n", failures.size(), failures.size() == 1 ? "" : "s");
}

std::string FuzzReport::json() const { return io::indented(io::to_json(*this)); }

}  // namespace halfulp
