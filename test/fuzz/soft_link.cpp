// A connected soft queue pair against a faulty peer, over a stream or shared memory as the first byte says.
//
// The input is a script: the peer sends frames, raw bytes or scribbles, while the consumer posts, polls and
// frees. Whatever happens, only granted memory changes and each request completes once and in order.
#include "provider_soft/memory/region.hpp"
#include "provider_soft/rc/reliable_qp.hpp"
#include "test/fuzz/require.hpp"
#include "tools/common/child.hpp"

#include "dapl/transport/reactor.hpp"

#include <algorithm>
#include <csignal>
#include <sys/mman.h>
#include <sys/socket.h>

using namespace dapl;
using namespace dapl::soft;
namespace access_right = transport::access;

namespace {

constexpr std::uint32_t depth = 8;
constexpr std::uint32_t region_size = 64 * 1024;
constexpr std::uint32_t margin = 64;
constexpr std::byte untouched{0xA5};

class Script {
public:
    explicit Script(ConstBytes bytes) : bytes_(bytes) {}
    [[nodiscard]] bool over() const { return bytes_.empty(); }

    ConstBytes bytes(std::size_t most) {
        const ConstBytes taken = bytes_.first(std::min(most, bytes_.size()));
        bytes_ = bytes_.subspan(taken.size());
        return taken;
    }
    template <class Number>
    Number number() {
        Number value = 0;
        std::ranges::copy(bytes(sizeof value), reinterpret_cast<std::byte*>(&value));
        return value;
    }
    std::uint32_t below(std::uint32_t limit) { return number<std::uint8_t>() % limit; }
    /// Mostly small, sometimes around the region's size, sometimes anything.
    std::uint32_t length() {
        const std::uint32_t choice = below(8);
        return choice < 4   ? below(16)
               : choice < 6 ? below(256)
               : choice < 7 ? number<std::uint16_t>()
                            : number<std::uint32_t>();
    }

private:
    ConstBytes bytes_;
};

/// A stopped child whose memory stands for the peer's, so that a wild copy cannot harm the fuzzer.
struct FarSide {
    UniqueFd file = LinkSegment::create_file();
    /// A mapping that the child inherits, unlike those of the library.
    LinkLayout& layout = *static_cast<LinkLayout*>(
        mmap(nullptr, sealed_size(file.get()), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
    AdapterSegment adapter{AdapterSegment::Sharing::required};
    std::vector<std::byte> memory = std::vector<std::byte>(2 * region_size);
    tools::Child process{[] { return raise(SIGSTOP); }};
};

struct NearSide {
    AdapterSegment adapter{AdapterSegment::Sharing::required};
    KeyTable keys;
    transport::LinkStatistics statistics;
    Progress progress{adapter.layout().ready, tunable::tick, std::chrono::seconds(1)};
};

struct Ignored final : transport::QpEvents {
    void on_qp_fault(std::string_view /*explanation*/) override {}
};

struct Memory {
    Memory(NearSide& near, const void* domain, std::uint32_t rights)
        : region(std::in_place, near.keys, near.progress.queue_pairs(),
                 Permission{.access = rights, .base = base(), .length = region_size, .domain = domain}),
          key(region->local_key()) {}
    [[nodiscard]] std::uint64_t base() const { return reinterpret_cast<std::uintptr_t>(&bytes[margin]); }
    [[nodiscard]] bool is_untouched(std::size_t from, std::size_t size) const {
        static const std::vector<std::byte> clean(region_size, untouched);
        return std::memcmp(&bytes[from], clean.data(), size) == 0;
    }

    std::vector<std::byte> bytes = std::vector<std::byte>(region_size + 2 * margin, untouched);
    std::optional<MemoryRegion> region;
    std::uint32_t key;
};

class Trial {
public:
    Trial(NearSide& near, FarSide& far, Script script)
        : near_(near), far_(far), script_(script),
          cq_(near.progress), memories_{{{near, this, all_rights},
                                         {near, this, access_right::remote_read},
                                         {near, &far, all_rights}}},
          qp_({near.progress, near.statistics, near.keys, this, 1}, config(), events_) {
        std::array<int, 2> ends{};
        require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
        if (script_.below(2) == 0) {
            share_memory(UniqueFd(ends[0]), UniqueFd(ends[1]));
        } else {
            socket_.reset(ends[1]);
            qp_.attach(TcpLink::Setup{qp_.spare_buffers(), UniqueFd(ends[0]), std::chrono::seconds(1)}, {});
        }
    }

    void run() {
        for (int steps = 0; steps < 200 && !script_.over(); ++steps)
            step();
        // A peer that claims for ever to be copying would cost each trial a mapping.
        for (LinkEnd& end : far_.layout.ends)
            end.access.copy = 0;
        qp_.stop();
        for (Backoff backoff; !qp_.drained();)
            backoff.pause();
        collect();
        require(completed_ == posted_);
        for (const Memory& memory : memories_)
            require(memory.is_untouched(0, margin) && memory.is_untouched(margin + region_size, margin));
        require(memories_[1].is_untouched(margin, region_size) &&
                memories_[2].is_untouched(margin, region_size));
    }

private:
    static constexpr std::uint32_t all_rights = access_right::local_write | access_right::remote_write |
                                                access_right::remote_read | access_right::remote_atomic;

    transport::QpConfig config() {
        return {.send_cq = &cq_,
                .receive_cq = &cq_,
                .send_depth = depth,
                .receive_depth = depth,
                .send_segments = 2,
                .receive_segments = 2};
    }

    void share_memory(UniqueFd our_socket, UniqueFd their_socket) {
        auto far_adapter = near_.adapter.map_peer(far_.adapter.fd());
        std::memset(static_cast<void*>(&far_.layout), 0, sizeof far_.layout);
        SharedMemory ours{{far_.file.get(), 0}, std::move(far_adapter), far_.process.id};
        SharedMemory theirs{{far_.file.get(), 1}, far_.adapter.map_peer(near_.adapter.fd()), 0};
        ShmLink::announce(ours, qp_.slot().index, true);
        peer_.emplace(ShmLink::Setup{std::move(their_socket), std::move(theirs), far_.adapter, false});
        auto& status = far_.layout.ends[1].status;
        status.mapped_at = reinterpret_cast<std::uintptr_t>(&far_.layout);
        status.allows_copy = status.can_copy = 1;
        qp_.attach(ShmLink::Setup{std::move(our_socket), std::move(ours), near_.adapter, true}, {});
    }

    Segment segment() {
        const Memory& memory = memories_[script_.below(8) < 6 ? 0 : 1 + script_.below(2)];
        return {memory.base() + script_.length() - (script_.below(16) == 1 ? 8 : 0), script_.length(),
                memory.key};
    }

    void send_frame() {
        const Segment target = segment();
        Frame frame{static_cast<Frame::Kind>(script_.below(16)),
                    static_cast<std::uint8_t>(script_.below(8)),
                    0,
                    0,
                    script_.below(4),
                    target.length,
                    target.address,
                    target.key,
                    script_.below(2)};
        frame.flags &= script_.below(4) == 1 ? 0xFF : ~Frame::by_reference;
        if (frame.kind == Frame::Kind::goodbye)
            frame.key = script_.below(16);
        const Reference reference{reinterpret_cast<std::uintptr_t>(far_.memory.data()) + script_.length()};
        ConstBytes payload =
            ConstBytes(far_.memory)
                .first((script_.below(2) == 0 ? frame.length : script_.length()) % region_size);
        if ((frame.flags & Frame::by_reference) != 0)
            payload = std::as_bytes(std::span(&reference, 1));
        if (peer_) {
            peer_->send(frame, payload);
        } else {
            frame.size = static_cast<std::uint32_t>(payload.size());
            write_raw(std::as_bytes(std::span(&frame, 1)));
            write_raw(payload);
        }
    }

    void write_raw(ConstBytes bytes) {
        send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    }

    void scribble() {
        if (!peer_)
            return write_raw(script_.bytes(script_.below(64)));
        LinkEnd& side = far_.layout.ends[script_.below(2)];
        const std::array<Bytes, 4> places{std::as_writable_bytes(std::span(&side.progress.accepted, 1)),
                                          std::as_writable_bytes(std::span(&side.status, 1)).first(48),
                                          std::as_writable_bytes(std::span(&side, 1)),
                                          std::as_writable_bytes(std::span(far_.layout.rings[1].lines))};
        const Bytes place = places[script_.below(places.size())];
        const std::size_t offset = script_.number<std::uint16_t>() % place.size();
        std::ranges::copy(script_.bytes(std::min<std::size_t>(script_.below(16), place.size() - offset)),
                          &place[offset]);
        // A peer that claims to be inside the kernel is waited for, which would only slow the search.
        side.access.entered = 0;
    }

    void post(bool receive) {
        std::uint64_t& posted = posted_[receive ? 1 : 0];
        if (posted - completed_[receive ? 1 : 0] == depth)
            return;
        using transport::Opcode;
        constexpr std::array opcodes{
            Opcode::send, Opcode::write,     Opcode::write_immediate, Opcode::send_invalidate,
            Opcode::read, Opcode::fetch_add, Opcode::compare_swap};
        const Opcode opcode = opcodes[script_.below(opcodes.size())];
        std::array segments{segment(), segment()};
        std::uint32_t count = script_.below(3);
        for (Segment& each : segments)
            each.length %= 2 * region_size;
        if (opcode == Opcode::fetch_add || opcode == Opcode::compare_swap) {
            count = 1;
            segments[0].length = 8;
        }
        const std::uint32_t length =
            (count > 0 ? segments[0].length : 0) + (count > 1 ? segments[1].length : 0);
        Record& record = records_[receive ? 1 : 0][posted++ % depth];
        const auto id = reinterpret_cast<std::uintptr_t>(&record);
        if (receive)
            qp_.post_receive(Receive::record(id, segments.data(), count));
        else
            qp_.post({id, opcode, transport::send_flag::signalled | script_.below(2), segments.data(), count,
                      length});
    }

    void collect() {
        near_.progress.schedule(qp_.slot());
        for (cq_.poll(dapl::transport::Wanted::one); !cq_.batch.empty();) {
            const Wqe& done = cq_.batch.pop();
            const std::size_t queue = done.is_receive() ? 1 : 0;
            require(done.id() ==
                    reinterpret_cast<std::uintptr_t>(&records_[queue][completed_[queue]++ % depth]));
            note_accepted();
        }
    }

    void step() {
        const std::uint32_t action = script_.below(16);
        if (action < 6) {
            send_frame();
        } else if (action < 7) {
            scribble();
        } else if (action < 11) {
            post(action < 9);
        } else if (action < 15) {
            collect();
        } else if (script_.below(4) == 0) {
            memories_[0].region.reset();
        } else {
            const std::lock_guard lock(qp_.slot().lock);
            Visit visit{Pace::by_helper};
            near_.progress.rest(qp_.slot(), visit);
        }
    }

    NearSide& near_;
    FarSide& far_;
    Script script_;
    Ignored events_;
    /// Room for the core's part and the provider's, of the requests and then of the receives.
    using Record = std::array<std::uint64_t, (transport::core_record_size + Request::size_for(2)) / 8>;
    std::array<std::array<Record, depth>, 2> records_{};
    CompletionQueue cq_;
    /// All rights; only readable; and another domain's.
    std::array<Memory, 3> memories_;
    ReliableQp qp_;
    std::optional<ShmLink> peer_;
    UniqueFd socket_;
    std::array<std::uint64_t, 2> posted_{};
    std::array<std::uint64_t, 2> completed_{};
};

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    static auto& far = *new FarSide;
    static auto& near = *new NearSide;
    const std::lock_guard control(transport::control_mutex());
    // Its thread gives back the chunks that a closed link has left unread.
    [[maybe_unused]] static auto& loop = *new transport::ReactorUse;
    near.progress.start();
    Trial(near, far, Script(std::as_bytes(std::span(data, size)))).run();
    return 0;
}
