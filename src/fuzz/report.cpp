#include <algorithm>

#include <fmt/core.h>

#include <halfulp/fuzz.hpp>

#include "io/json.hpp"
#include "tensor/text.hpp"

namespace halfulp {

std::string FuzzReport::text() const {
  std::size_t width = 9;
  for (const Coverage& row : coverage) width = std::max(width, printable(row.operation).size());
  std::string text =
      fmt::format("{:{}}  {:>7}  derivatives judged: 1st, 2nd, 3rd\n", "operation", width, "cases");
  for (const Coverage& row : coverage) {
    text += fmt::format("{:{}}  {:7}  ", printable(row.operation), width, row.cases);
    text += row.cases == 0 ? "never reached\n"
                           : fmt::format("{:7} {:7} {:7}\n", row.orders[0], row.orders[1], row.orders[2]);
  }
  for (const FuzzFailure& failure : failures) {
    text += fmt::format("\n{} fails in case {}{}: {}\n{}", failure.property, failure.number,
                        failure.occurrences > 1 ? fmt::format(" and {} more", failure.occurrences - 1) : "",
                        printable(failure.message), failure.listing);
    if (!failure.folder.empty()) text += fmt::format("saved in {}\n", printable(failure.folder));
  }
  text += fmt::format("\n{} cases, ", cases);
  if (unsupported > 0) text += fmt::format("{} unsupported, ", unsupported);
  if (inconclusive > 0) text += fmt::format("{} inconclusive, ", inconclusive);
  if (unsupported + inconclusive == cases) return text + "so nothing was judged\n";
  return text + fmt::format("{} distinct failure{}\n", failures.size(), failures.size() == 1 ? "" : "s");
}

std::string FuzzReport::json() const {
  using io::Json;
  Json found = Json::Array(), reached = Json::Array();
  for (const FuzzFailure& failure : failures) {
    found.push(Json()
                   .add("property", failure.property)
                   .add("message", failure.message)
                   .add("case", failure.number)
                   .add("occurrences", failure.occurrences)
                   .add("nodes", failure.operations.size())
                   .add("operations", failure.operations)
                   .add("listing", failure.listing)
                   .add("folder", failure.folder.empty() ? Json() : Json(failure.folder)));
  }
  for (const Coverage& row : coverage) {
    const std::vector<std::int64_t> orders(std::begin(row.orders), std::end(row.orders));
    reached.push(Json().add("operation", row.operation).add("cases", row.cases).add("orders", orders));
  }
  return Json()
      .add("cases", cases)
      .add("unsupported", unsupported)
      .add("inconclusive", inconclusive)
      .add("failures", found)
      .add("coverage", reached)
      .dump(2);
}

}  // namespace halfulp
