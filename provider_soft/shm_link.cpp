#include "provider_soft/shm_link.hpp"

#include "dapl/transport/error.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

namespace dapl::soft {
namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
/// Short messages go in small pieces, so that the peer copies one out while we copy the next in.
constexpr std::uint32_t pipeline_piece = 8 * 1024;
constexpr std::uint32_t pipelined_length = 64 * 1024;

/// Where a payload starts in the bulk ring: at `position`, unless it would run over the end.
std::uint32_t bulk_start(std::uint32_t position, std::uint32_t size) {
    const std::uint32_t room = SharedArea::bulk_size - position % SharedArea::bulk_size;
    return size <= room ? position : position + room;
}

std::uint32_t bulk_end(std::uint32_t start, std::uint32_t size) {
    return start + static_cast<std::uint32_t>((size + cache_line - 1) / cache_line * cache_line);
}

} // namespace

void Unmap::operator()(SharedArea* area) const noexcept {
    munmap(area, sizeof *area);
}

UniqueFd create_shared_area() {
    UniqueFd fd(memfd_create("dapl-soft", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    const std::uint64_t nonce = std::uint64_t{random_word()} << 32 | random_word();
    if (!fd || ftruncate(fd.get(), sizeof(SharedArea)) != 0 ||
        pwrite(fd.get(), &nonce, sizeof nonce, offsetof(SharedArea, nonce)) != sizeof nonce ||
        fcntl(fd.get(), F_ADD_SEALS, seals) != 0)
        transport::throw_errno(errno, "create shared memory for a connection");
    return fd;
}

Mapping map_shared_area(int fd) {
    struct stat status {};
    const int found = fcntl(fd, F_GET_SEALS);
    if (found < 0 || (found & seals) != seals || fstat(fd, &status) != 0 ||
        status.st_size != sizeof(SharedArea))
        throw transport::Error(transport::Fault::internal,
                               "the peer's shared memory is not sealed at the right size");
    void* address = mmap(nullptr, sizeof(SharedArea), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED)
        transport::throw_errno(errno, "map shared memory for a connection");
    return Mapping(static_cast<SharedArea*>(address));
}

ShmLink::ShmLink(UniqueFd socket, ShmEnd end)
    : end_(std::move(end)), mine_(end_.mapping->sides[end_.end]), theirs_(end_.mapping->sides[1 - end_.end]),
      out_slots_(end_.mapping->slots[end_.end].data()), in_slots_(end_.mapping->slots[1 - end_.end].data()),
      socket_(std::move(socket)) {
    end_.memory.probe();
}

bool ShmLink::find_free_slot() noexcept {
    slots_freed_ = theirs_.progress.slots_taken.load();
    return slots_sent_ - slots_freed_ < SharedArea::slot_count;
}

std::uint32_t ShmLink::put_bulk(ConstBytes payload, std::uint32_t message_length) noexcept {
    const std::uint32_t piece =
        message_length <= pipelined_length ? pipeline_piece : SharedArea::largest_payload;
    const auto size = static_cast<std::uint32_t>(std::min<std::size_t>(payload.size(), piece));
    const std::uint32_t start = bulk_start(bulk_sent_, size);
    const std::uint32_t end = bulk_end(start, size);
    if (end - bulk_freed_ > SharedArea::bulk_size) {
        bulk_freed_ = theirs_.progress.bulk_taken.load();
        if (end - bulk_freed_ > SharedArea::bulk_size)
            return 0;
    }
    std::memcpy(&end_.mapping->bulk[end_.end][start % SharedArea::bulk_size], payload.data(), size);
    bulk_sent_ = end;
    return size;
}

/// Fetches the lines that a later frame of this size will need, while the peer reads the present one.
void ShmLink::claim_lines_for(std::uint32_t size, std::uint8_t flags) noexcept {
    const bool streaming = (flags & Frame::streaming) != 0;
    if (size <= short_payload) {
        if (streaming)
            prefetch_for_writing(
                &out_slots_[(slots_sent_ + write_ahead) % SharedArea::slot_count].payload.back());
    } else if (size <= single_frame) {
        const std::uint32_t start = bulk_sent_ + (streaming ? single_frame : 0);
        for (std::uint32_t offset = 0; offset < size; offset += cache_line)
            prefetch_for_writing(&end_.mapping->bulk[end_.end][(start + offset) % SharedArea::bulk_size]);
    }
}

void ShmLink::find_bulk(Frame& frame) noexcept {
    if (frame.size > SharedArea::largest_payload) {
        frame = {.kind = Frame::Kind::goodbye, .accepted = frame.accepted, .immediate = 1};
        return;
    }
    const std::uint32_t start = bulk_start(bulk_taken_, frame.size);
    payload_ = &end_.mapping->bulk[1 - end_.end][start % SharedArea::bulk_size];
    bulk_read_ = bulk_end(start, frame.size);
}

Frame ShmLink::last_words() const noexcept {
    return {.kind = Frame::Kind::goodbye,
            .accepted = peer_accepted(),
            .length = theirs_.status.failed_request,
            .key = theirs_.status.failed_status,
            .immediate = theirs_.status.broken};
}

void ShmLink::ring_bell() noexcept {
    const char bell = 0;
    // A full socket has rung already, and a closed one shows when it is read. Any other failure leaves
    // the peer asleep, so that the next store rings again.
    if (theirs_.status.asleep.exchange(0) != 0 &&
        syscall(SYS_sendto, fd(), &bell, sizeof bell, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0) < 0)
        theirs_.status.asleep.store(1);
}

bool ShmLink::answer_bell() noexcept {
    std::array<char, 64> bells{};
    const long count =
        syscall(SYS_recvfrom, fd(), bells.data(), bells.size(), MSG_DONTWAIT, nullptr, nullptr);
    ended_ = ended_ || count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
    return !ended_;
}

void ShmLink::close(const Frame& goodbye) noexcept {
    end_.memory.shut_out();
    mine_.progress.accepted = goodbye.accepted;
    mine_.status.failed_request = goodbye.length;
    mine_.status.failed_status = goodbye.key;
    mine_.status.broken = goodbye.immediate;
    shutdown(fd(), SHUT_RDWR);
}

} // namespace dapl::soft
