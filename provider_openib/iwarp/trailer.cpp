#include "provider_openib/iwarp/trailer.hpp"

#include <boost/endian/arithmetic.hpp>
#include <cstring>
#include <utility>

namespace dapl::openib::wire {
namespace {

using TrailerTag = std::array<char, 8>;

struct FlagLayout {
    boost::endian::big_uint64_t address;
    boost::endian::big_uint32_t key;

    [[nodiscard]] FlagPlace place() const { return {address, key}; }
};

struct RequestLayout {
    boost::endian::big_uint64_t attempt;
    FlagLayout flag;
    TrailerTag tag{'D', 'N', 'G', '-', 'r', 'e', 'q', '2'};
};

struct ReplyLayout {
    FlagLayout flag;
    TrailerTag tag{'D', 'N', 'G', '-', 'r', 'e', 'p', '2'};
};

static_assert(sizeof(RequestLayout) == 28 && sizeof(ReplyLayout) == 20);

template <class Layout>
bool append_layout(Bytes& data, const Layout& layout, std::size_t limit) {
    const View bytes = std::as_bytes(std::span(&layout, 1));
    if (data.size() + bytes.size() > limit)
        return false;
    data.insert(data.end(), bytes.begin(), bytes.end());
    return true;
}

template <class Layout>
std::optional<Layout> take_layout(View& data) {
    Layout found{};
    if (data.size() < sizeof found)
        return std::nullopt;
    std::memcpy(&found, data.last(sizeof found).data(), sizeof found);
    if (found.tag != Layout{}.tag)
        return std::nullopt;
    data = data.first(data.size() - sizeof found);
    return found;
}

} // namespace

bool append(Bytes& data, const RequestTrailer& trailer, std::size_t limit) {
    return append_layout(data, RequestLayout{trailer.attempt, {trailer.flag.address, trailer.flag.key}},
                         limit);
}

bool append(Bytes& data, const ReplyTrailer& trailer, std::size_t limit) {
    return append_layout(data, ReplyLayout{{trailer.flag.address, trailer.flag.key}}, limit);
}

std::optional<RequestTrailer> take_request_trailer(View& data) {
    const auto found = take_layout<RequestLayout>(data);
    return found ? std::optional(RequestTrailer{found->attempt, found->flag.place()}) : std::nullopt;
}

std::optional<ReplyTrailer> take_reply_trailer(View& data) {
    const auto found = take_layout<ReplyLayout>(data);
    return found ? std::optional(ReplyTrailer{found->flag.place()}) : std::nullopt;
}

bool has_request_trailer_of_other_version(View data) {
    const TrailerTag ours = RequestLayout{}.tag;
    TrailerTag theirs{};
    if (data.size() < sizeof theirs)
        return false;
    std::memcpy(&theirs, data.last(sizeof theirs).data(), sizeof theirs);
    return std::exchange(theirs.back(), ours.back()) != ours.back() && theirs == ours;
}

} // namespace dapl::openib::wire
