#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace halfulp {

/// Where `name` is among `names`. Otherwise throws a `ValueError` that lists them as the choices of a `kind`.
std::size_t position_of(std::string_view name, std::span<const std::string_view> names,
                        std::string_view kind);

}  // namespace halfulp
