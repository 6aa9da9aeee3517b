// The provider's part of the record of each request and receive, and the lists that records wait in.
#pragma once

#include "provider_soft/memory/keys.hpp"

#include <cassert>
#include <utility>

namespace dapl::soft {

using transport::Status;

/// The rights that a buffer needs to be filled by a receive, a read or an atomic.
constexpr std::uint32_t local_filling = local_use | transport::access::local_write;

/// This record and the next, which usually follows it.
inline void keep_record_warm(std::uint64_t id) {
    keep_warm(reinterpret_cast<const void*>(id), 5 * cache_line);
}

enum class Route : std::uint8_t {
    local,     ///< The peer's responder never sees it: a bind or a marker.
    frames,    ///< Its payload goes through the link: in the ring or the pool, or on the stream.
    reference, ///< The responder copies its payload from the requester's process.
    direct,    ///< The requester copies it between the two, and the responder never sees it.
};

/// A work queue entry: what requests and receives have in common. It follows the core's part of the record.
struct Wqe {
    /// What is known at the post. It is one word, so that a post stores it at once.
    struct alignas(8) Traits {
        std::uint8_t segment_count;
        Frame::Kind kind;
        std::uint8_t send_flags;
        Route route;
        bool awaits_response;
        std::uint8_t status; ///< These two are those of transport::Completion.
        std::uint8_t completion_flags;
        std::uint8_t unused;
    };

    [[nodiscard]] std::uint64_t id() const {
        return reinterpret_cast<std::uintptr_t>(this) - transport::core_record_size;
    }
    [[nodiscard]] bool is_receive() const { return traits.kind == Frame::Kind{}; }
    void set_status(Status status) { traits.status = static_cast<std::uint8_t>(status); }

    Wqe* next; ///< In the one list that it is in.
    Traits traits;
    std::uint32_t length; ///< Of a request, or of the message that has filled a receive.
    /// A request's number on the wire; for one that the responder never sees, that of the request before it.
    /// In a receive that has completed, the number of its queue pair.
    std::uint32_t number;
    std::uint32_t immediate; ///< In a receive, also the key that its message has invalidated.
    std::uint32_t remote_key;
};

/// An entry whose segments follow it in its record.
template <class Entry>
struct WithSegments : Wqe {
    static constexpr std::size_t size_for(int segments) {
        return sizeof(Entry) + static_cast<std::size_t>(segments) * sizeof(Segment);
    }
    [[gnu::always_inline]] static Entry& fill(std::uint64_t id, Traits known, const Segment* list) {
        Entry& entry = *reinterpret_cast<Entry*>(id + transport::core_record_size);
        entry.traits = known;
        // Field by field, since the caller has just stored them so.
        for (std::uint32_t i = 0; i < known.segment_count; ++i)
            entry.segments()[i] = {list[i].address, list[i].length, list[i].key};
        return entry;
    }

    Segment* segments() { return reinterpret_cast<Segment*>(static_cast<Entry*>(this) + 1); }
    [[nodiscard]] const Segment* segments() const {
        return reinterpret_cast<const Segment*>(static_cast<const Entry*>(this) + 1);
    }
    [[nodiscard]] Buffer buffer(std::uint32_t access) const {
        return {segments(), traits.segment_count, access};
    }
};

struct Receive : WithSegments<Receive> {
    [[gnu::always_inline]] static Receive& record(std::uint64_t id, const Segment* list,
                                                  std::uint32_t count) {
        return fill(id, {.segment_count = static_cast<std::uint8_t>(count)}, list);
    }
    [[nodiscard]] std::uint64_t capacity() const {
        std::uint64_t total = 0;
        for (const Segment& segment : buffer(0).list())
            total += segment.length;
        return total;
    }
};

/// First in, first out, through Wqe::next. It owns nothing and never allocates.
///
/// Thread safety: none.
template <class Entry>
class WqeList {
public:
    WqeList() = default;
    WqeList(const WqeList&) = delete;
    WqeList& operator=(const WqeList&) = delete;

    [[nodiscard]] bool empty() const { return first_ == nullptr; }
    /// Null if it is empty.
    [[nodiscard]] Entry* first() const { return static_cast<Entry*>(first_); }
    [[nodiscard]] static Entry* after(const Entry& entry) { return static_cast<Entry*>(entry.next); }

    [[gnu::always_inline]] void push(Entry& entry) {
        entry.next = nullptr;
        *std::exchange(end_, &entry.next) = &entry;
    }
    [[gnu::always_inline]] void push_front(Entry& entry) {
        if ((entry.next = std::exchange(first_, &entry)) == nullptr)
            end_ = &entry.next;
    }
    [[gnu::always_inline]] Entry& pop() {
        assert(!empty());
        Entry& entry = *first();
        if ((first_ = entry.next) == nullptr)
            end_ = &first_;
        return entry;
    }
    /// Moves all of `other` to the end.
    template <class Other>
    [[gnu::always_inline]] void append(WqeList<Other>& other) {
        if (!other.empty())
            append_until(other, *other.end_);
    }
    /// Moves the entries of `other` up to the one whose `next` is `link`.
    template <class Other>
    [[gnu::always_inline]] void append_until(WqeList<Other>& other, Wqe*& link) {
        *std::exchange(end_, &link) = other.first_;
        if ((other.first_ = std::exchange(link, nullptr)) == nullptr)
            other.end_ = &other.first_;
    }

private:
    template <class Other>
    friend class WqeList;

    Wqe* first_ = nullptr;
    Wqe** end_ = &first_;
};

} // namespace dapl::soft
