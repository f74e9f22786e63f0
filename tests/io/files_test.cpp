// Agreement with NumPy and the safetensors package is tested in tests/cli.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include <halfulp/io.hpp>
#include <halfulp/limits.hpp>

#include "io/json.hpp"
#include "io/tensor_file.hpp"
#include "support/folder.hpp"
#include "support/tensors.hpp"
#include "tensor/mapping.hpp"
#include "tensor/storage.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

using namespace io;

Bytes safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return bytes_of(std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":"U8","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}";
}

TEST(Files, AnUncommittedFileLeavesTheOlderOneAndNoOther) {
  const Folder folder;
  write_file(folder / "a", "older");
  {
    OutputFile file(folder / "a");
    file.write(std::string(1 << 20, 'x'));
  }
  EXPECT_EQ(read_file(folder / "a").text(), "older");
  EXPECT_EQ(list_folder(folder.path()), std::vector<std::string>{"a"});
}

TEST(Files, WritingKeepsALinkAndTheModeOfItsTarget) {
  const Folder folder;
  write_file(folder / "target", "older");
  ASSERT_EQ(chmod((folder / "target").c_str(), 0600), 0);
  ASSERT_EQ(symlink("target", (folder / "link").c_str()), 0);
  write_file(folder / "link", "newer");
  EXPECT_EQ(read_file(folder / "target").text(), "newer");
  struct stat status{};
  ASSERT_EQ(stat((folder / "target").c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600U);
}

Tensor large_tensor() { return broadcasted(uniform({3, 1, 1000}, 1), {3, 1500, 1000}); }

TEST(Files, ALargeFileIsMappedAndCanBeReplacedWhileItIsRead) {
  const Folder folder;
  const Tensor large = large_tensor();
  save_tensors(folder / "a", {{"x", large}, {"odd", Tensor::of_integers({3}, {1, 2, 3}, u8)}});
  with_mapped_files([&] {
    const std::int64_t before = storage_use().live_bytes;
    const NamedTensors loaded = open_tensors(folder / "a").read_all();
    EXPECT_EQ(storage_use().live_bytes, before);
    save_tensors(folder / "a", {{"a", Tensor::scalar(1)}, {"renamed", loaded.at("x")}});
    EXPECT_TRUE(same_bits(loaded.at("x"), large));
  });
  EXPECT_TRUE(same_bits(load_tensors(folder / "a").at("renamed"), large));
}

TEST(Files, AMappedFileThatShrinksIsAnErrorAndNothingIsWrittenFromIt) {
  const Folder folder;
  save_tensors(folder / "a", {{"x", large_tensor()}});
  const auto work = [&] {
    const Tensor mapped = open_tensors(folder / "a").entries.at("x").read();
    ASSERT_EQ(truncate((folder / "a").c_str(), 0), 0);
    save_tensors(folder / "b.npz", {{"x", mapped}});
  };
  EXPECT_TRUE(refuses<FileError>([&] { with_mapped_files(work); }, "changed or truncated"));
  EXPECT_EQ(list_folder(folder.path()), std::vector<std::string>{"a"});
}

TEST(Files, WhatTheLibraryLoadedOutlivesItsFile) {
  const Folder folder;
  const Tensor large = large_tensor();
  Tape tape;
  tape.parameter("x", large);
  save(folder / "a.halfulp", std::move(tape).seal());
  const NamedTensors loaded = load_tensors(folder / "a.halfulp");
  const Model model = Model::load(folder / "a.halfulp");
  ASSERT_EQ(truncate((folder / "a.halfulp").c_str(), 0), 0);
  EXPECT_TRUE(same_bits(loaded.at("x"), large));
  EXPECT_TRUE(same_bits(model.bind({}).network.parameters().named().at("x"), large));
}

TEST(Files, ASignalWaitsUntilTheStackHasUnwound) {
  const auto interrupted = [] {
    const DeferredSignals deferred;
    raise(SIGTERM);
    try {
      stop_if_signalled();
    } catch (const Error&) {
      std::fputs("cleared up", stderr);
    }
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(interrupted(), testing::KilledBySignal(SIGTERM), "cleared up");
}

TEST(Safetensors, MetadataThatIsNotUtf8IsRefused) {
  StringSink sink;
  EXPECT_TRUE(
      refuses<NameError>([&] { write_safetensors(sink, {}, {{"\xfe", "a"}, {"\xff", "b"}}); }, "UTF-8"));
  EXPECT_TRUE(refuses<NameError>([&] { write_safetensors(sink, {}, {{"a", "\xff"}}); }, "UTF-8"));
}

TEST(Files, AViewIsWrittenWithoutAWholeCopy) {
  const Folder folder;
  reset_storage_peak();
  const std::int64_t before = storage_use().live_bytes;
  save_tensors("/dev/null", {{"x", Tensor::filled({f32, {1, 2, 1 << 24}}, 1)}});
  EXPECT_LE(storage_use().peak_bytes - before, 8 << 20);
  const Tensor huge = Tensor::filled({f64, {1 << 18, 1 << 18}}, 1);
  NamedTensors petabytes;
  for (int i = 0; i < 4096; ++i) petabytes.emplace(std::to_string(i), huge);
  EXPECT_TRUE(refuses<FileError>([&] { save_tensors(folder / "a", petabytes); }, "the disk has space for"));
}

TEST(Safetensors, DamageIsRefusedWithItsCause) {
  const auto refused = [](const std::string& entries, const std::string& data, const char* cause) {
    return refuses<Error>([&] { parse_safetensors(safetensors('{' + entries + '}', data)); }, cause);
  };
  EXPECT_TRUE(refused(entry("a", "4", "0,4"), "abc", "truncated"));
  EXPECT_TRUE(refused(entry("a", "2", "0,2"), "abc", "1 bytes follow"));
  EXPECT_TRUE(refused(entry("a", "2", "1,3"), "abc", "gap"));
  EXPECT_TRUE(refused(entry("a", "2", "0,2") + ',' + entry("b", "2", "1,3"), "abc", "overlap"));
  EXPECT_TRUE(refused(entry("a", "1", "0,1") + ',' + entry("a", "2", "1,3"), "abc", "twice"));
  EXPECT_TRUE(refused(entry("a", "2", "0,3"), "abc", "do not span"));
  EXPECT_TRUE(refused(entry("a", "3", "-1,2"), "abc", "do not span"));
  EXPECT_TRUE(refused(entry("a", "-3", "0,3"), "abc", "negative"));
  EXPECT_TRUE(refused(entry("a", "1.5", "0,3"), "abc", "a whole number"));
  EXPECT_TRUE(refused(entry("a", "4294967296,4294967296", "0,0"), "", "limit"));
  const TensorFile complex =
      parse_safetensors(safetensors(R"({"a":{"dtype":"C64","shape":[],"data_offsets":[0,8]}})", "12345678"));
  EXPECT_TRUE(refuses<UnsupportedError>([&] { complex.read_all(); }, "\"C64\""));
  EXPECT_TRUE(refused(R"("a":{"shape":[]})", "", "tensor \"a\": the key \"dtype\" is missing"));
  EXPECT_TRUE(refused("\"a\":" + std::string(1'000'000, '['), "", "nests"));
}

TEST(TensorFiles, EachTruncationIsRefusedAndNoChangedByteCrashes) {
  const NamedTensors tensors{{"a", uniform({2, 3}, 1, f64)},
                             {"b", Tensor::of_integers({2}, {0, 1}, boolean)}};
  StringSink npz, plain;
  write_npz(npz, tensors);
  write_safetensors(plain, tensors);
  for (const std::string& whole : {npz.content, plain.content}) {
    EXPECT_TRUE(same_bits(parse_tensors(bytes_of(whole)).read_all().at("a"), tensors.at("a")));
    // An archive's last bytes are its comment, which may go.
    for (std::size_t size = 0; size < whole.size() - (whole == npz.content ? 20 : 0); ++size) {
      EXPECT_THROW(parse_tensors(bytes_of(whole.substr(0, size))).read_all(), Error) << size;
    }
    std::size_t refusals = 0;
    for (std::size_t i = 0; i < whole.size(); ++i) {
      std::string changed = whole;
      changed[i] ^= 0x55;
      refusals += refuses<Error>([&] { parse_tensors(bytes_of(changed)).read_all(); }, "") ? 1 : 0;
    }
    EXPECT_GT(refusals, whole.size() / 2);
  }
}

TEST(Npz, AChangedElementFailsTheChecksum) {
  StringSink npz;
  write_npz(npz, {{"a", Tensor::of_integers({4}, {'w', 'x', 'y', 'z'}, u8)}});
  npz.content[npz.content.find("wxyz")] = 'v';
  EXPECT_TRUE(refuses<FileError>([&] { parse_tensors(bytes_of(npz.content)).read_all(); }, "CRC"));
}

TEST(Json, WritesWhatAnyParserReadsAndATerminalShows) {
  const Json json{
      {"text", "\x1b[2J \"é\" \\ 😀\x7f\xff"}, {"numbers", {1, 2.0, 1e300, -inf}}, {"none", nullptr}};
  EXPECT_EQ(one_line(json), R"({"text":"\u001b[2J \"\u00e9\" \\ \ud83d\ude00\u007f\ufffd",)"
                            R"("numbers":[1,2.0,1e+300,"-inf"],"none":null})");
  EXPECT_EQ(one_line(parse_json(indented(json), "text")), one_line(json));
}

TEST(Json, ReadsNumbersExactly) {
  const auto parsed = [](const char* text) { return parse_json(text, "text"); };
  EXPECT_EQ(as<double>(parsed("0.30000000000000004")), 0.30000000000000004);
  EXPECT_EQ(as<double>(parsed("[8.98846567431158e307]").at(0)), 0x1p1023);
  EXPECT_EQ(as<double>(parsed("9007199254740993.0000000000000000001")), 0x1p53 + 2);
  EXPECT_EQ(as<std::int64_t>(parsed("-9223372036854775807")), -9223372036854775807);
  EXPECT_EQ(as<std::int64_t>(parsed("3.0")), 3);
  for (const char* rounded : {"9007199254740993.0", "9223372036854775808", "1e400", "0.5"}) {
    EXPECT_TRUE(refuses<FileError>([&] { as<std::int64_t>(parsed(rounded)); }, "a whole number")) << rounded;
  }
}

TEST(Json, StoredTextIsStrict) {
  for (const char* text :
       {"", "[1,]", "[1] 2", "[1] // note", "[NaN]", "[\"\xff\"]", "[\"\\udc00\"]", "{\"a\":"}) {
    EXPECT_TRUE(refuses<FileError>([&] { parse_json(text, "text"); }, "not valid JSON")) << text;
  }
}

TEST(Json, ReadsFilesAsEditorsAndPowerShellSaveThem) {
  using namespace std::string_literals;
  const Folder folder;
  for (const std::string& text :
       {"\xef\xbb\xbf[\r\n\"é\"\r\n]\r\n"s, "// note\n[\"é\"]"s, "[\"é\", /* more */] // note"s,
        "\xff\xfe[\0\"\0\xe9\0\"\0]\0"s, "\xfe\xff\0[\0\"\0\xe9\0\"\0]"s}) {
    write_file(folder / "a.json", text);
    EXPECT_EQ(as<std::vector<std::string>>(read_json(folder / "a.json")), std::vector<std::string>{"é"});
  }
  write_file(folder / "a.json", "{\n\"a\" 1}");
  EXPECT_TRUE(refuses<FileError>([&] { read_json(folder / "a.json"); }, "line 2, column 5"));
  for (const char* text : {"/x", R"({"a": /x 1})", R"({"a": /* 1})"}) {
    write_file(folder / "a.json", text);
    EXPECT_TRUE(refuses<FileError>([&] { read_json(folder / "a.json"); }, "no whole comment")) << text;
  }
  write_file(folder / "a.json", R"({"shape": [1, "two"]})");
  EXPECT_TRUE(refuses<FileError>([&] { field<Shape>(read_json(folder / "a.json"), "shape"); },
                                 R"(expected a whole number under "shape", but found "two")"));
}

TEST(Json, ManyTinyValuesCountAgainstTheMemoryLimit) {
  std::string text = "[";
  for (int i = 0; i < 500'000; ++i) text += "0,";
  const Limits found = limits();
  set_limits({.memory_bytes = storage_use().live_bytes + (10 << 20)});
  EXPECT_THROW(parse_json(text + "0]", "text"), LimitError);
  set_limits(found);
}

}  // namespace
}  // namespace halfulp::test
