#include <halfulp/io.hpp>
#include <halfulp/run.hpp>
#include <halfulp/train.hpp>

#include "support/folder.hpp"
#include "support/tensors.hpp"

namespace halfulp::test {
namespace {

TEST(Checkpoint, OneOfContract1ResumesWithTheBitsThatItWouldHaveHad) {
  const std::string data = "tests/data/format-1/";
  const Model::Bound bound =
      Model::load(data + "built-in.halfulp").bind(load_tensors(data + "built-in-inputs.safetensors"));
  Training training = Training::load(data + "checkpoint-3.safetensors", bound.network);
  ASSERT_EQ(training.steps(), 3);
  while (training.steps() < 5) {
    const halfulp::Run run = bound.network.forward(training.parameters(), bound.feeds);
    training = training.step(AdamW{.rate = 0.01}, run.backward(bound.network["loss"]).parameters());
  }

  const Folder folder;
  training.save(folder / "resumed");
  const NamedTensors resumed = load_tensors(folder / "resumed");
  const NamedTensors expected = load_tensors(data + "checkpoint-5.safetensors");
  ASSERT_EQ(resumed.size(), 9U);
  for (const auto& [name, tensor] : resumed) EXPECT_TRUE(same_bits(tensor, expected.at(name))) << name;
}

TEST(Checkpoint, MayHoldAsAParameterWhatIsNowAConstantOfThatValue) {
  const auto network_with = [](double mean, bool trainable) {
    Tape tape;
    tape.parameter("weight", Tensor::scalar(1));
    if (trainable) {
      tape.parameter("mean", Tensor::scalar(mean));
    } else {
      tape.name(tape.constant(Tensor::scalar(mean)), "mean");
    }
    return std::move(tape).seal();
  };
  const Folder folder;
  const Parameters earlier = network_with(2, true).parameters();
  const Training training = Training(earlier).step(AdamW{.rate = 0.01}, earlier);
  training.save(folder / "checkpoint");
  const double mean = training.parameters().named().at("mean").item();
  EXPECT_EQ(Training::load(folder / "checkpoint", network_with(mean, false)).steps(), 1);
  EXPECT_TRUE(refuses<FileError>([&] { Training::load(folder / "checkpoint", network_with(2, false)); },
                                 "BindOptions::initializers"));
}

TEST(Checkpoint, AParameterMayBeNamedLikeAMoment) {
  Tape tape;
  tape.parameter("a", Tensor::scalar(1));
  tape.parameter("optimizer/exp_avg/a", Tensor::scalar(2));
  const Network network = std::move(tape).seal();
  const Folder folder;
  Training(network.parameters()).save(folder / "checkpoint");
  EXPECT_EQ(digest(Training::load(folder / "checkpoint", network).parameters()),
            digest(network.parameters()));
}

}  // namespace
}  // namespace halfulp::test
