// What our iWARP peers tell each other between the consumer's private data and the qualifier's mark.
// Version 2.
//
// A trailer ends with eight bytes of text that name its kind and version, and its integers are big-endian. It
// is left out where it does not fit. Other libraries take it for padding, which other fabrics add too.
#pragma once

#include "provider_openib/cm/wire.hpp"

namespace dapl::openib::wire {

/// Where the peer is to write (ready_flag.hpp).
struct FlagPlace {
    std::uint64_t address;
    std::uint32_t key;
};

struct RequestTrailer {
    /// The same each time that one dat_ep_connect dials, and different for any other from that host.
    std::uint64_t attempt;
    FlagPlace flag;
};

/// It answers only a request that had a trailer.
struct ReplyTrailer {
    FlagPlace flag;
};

/// Each says whether the trailer fitted within `limit` bytes.
bool append(Bytes& data, const RequestTrailer& trailer, std::size_t limit);
bool append(Bytes& data, const ReplyTrailer& trailer, std::size_t limit);
/// Each takes the trailer off `data`, if it has one.
std::optional<RequestTrailer> take_request_trailer(View& data);
std::optional<ReplyTrailer> take_reply_trailer(View& data);
bool has_request_trailer_of_other_version(View data);

} // namespace dapl::openib::wire
