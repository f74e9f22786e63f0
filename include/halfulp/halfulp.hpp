#pragma once

#include <halfulp/apply.hpp>
#include <halfulp/check.hpp>
#include <halfulp/fuzz.hpp>
#include <halfulp/graph.hpp>
#include <halfulp/io.hpp>
#include <halfulp/limits.hpp>
#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>
#include <halfulp/run.hpp>
#include <halfulp/study.hpp>
#include <halfulp/train.hpp>
