#include "server/address.h"

#include "gtest/gtest.h"

namespace winnow {
namespace {

TEST(Address, PrintsWhatItRead) {
  for (const char* text : {"127.0.0.1:50051", "localhost:1", "[::1]:65535"}) {
    const absl::StatusOr<Address> address = Address::Parse(text);
    ASSERT_TRUE(address.ok()) << address.status();
    EXPECT_EQ(address->ToString(), text);
  }
}

TEST(Address, ReadsWhatTheServerAnnounces) {
  const absl::StatusOr<Address> address = Address::Parse("grpc://[::1]:7");
  ASSERT_TRUE(address.ok()) << address.status();
  EXPECT_EQ(address->host, "::1");
  EXPECT_EQ(address->port, 7);
}

TEST(Address, BracketsAnIpv6HostOnce) {
  EXPECT_EQ((Address{"::1", 7}).ToString(), "[::1]:7");
  EXPECT_EQ((Address{"[::1]", 7}).ToString(), "[::1]:7");
}

TEST(Address, RefusesAnythingElse) {
  for (const char* text : {"", "localhost", "50051", ":50051", "localhost:", "localhost:0",
                           "localhost:65536", "::1", "http://localhost:8000"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Address::Parse(text).status())) << text;
  }
}

}  // namespace
}  // namespace winnow
