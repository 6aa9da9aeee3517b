#include "dapl/transport/handshake.hpp"

#include "dapl/support/descriptor_state.hpp"
#include "dapl/support/log.hpp"
#include "dapl/transport/error.hpp"
#include "dapl/transport/passing_files.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <list>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

namespace dapl::transport {
namespace {

using namespace std::chrono_literals;

void enable(int socket, int level, int option) {
    const int on = 1;
    setsockopt(socket, level, option, &on, sizeof on);
}

Address address_by(int (*query)(int, sockaddr*, socklen_t*), int socket) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    query(socket, reinterpret_cast<sockaddr*>(&storage), &size);
    return Address::from(reinterpret_cast<sockaddr*>(&storage)).value_or(Address());
}

} // namespace

UniqueFd open_stream_socket(int family) {
    UniqueFd fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd)
        throw_errno(errno, "open a socket");
    if (family != AF_UNIX) {
        enable(fd.get(), IPPROTO_TCP, TCP_NODELAY);
        // Lets a listener take a port on which an old connection, accepted or outgoing, still lingers.
        enable(fd.get(), SOL_SOCKET, SO_REUSEADDR);
    }
    return fd;
}

UniqueFd listen_tcp(const Address& address) {
    UniqueFd fd = open_stream_socket(address.family());
    if (!bind_to(fd.get(), address) || listen(fd.get(), SOMAXCONN) != 0) {
        const int error = errno;
        throw_errno(error, concat("listen on ", address.text(), " port ", address.port()));
    }
    return fd;
}

Address local_address_of(int socket) {
    return address_by(getsockname, socket);
}

Address peer_address_of(int socket) {
    return address_by(getpeername, socket);
}

std::optional<int> Conversation::start_dial(const Address& local, const Address& remote) {
    cancel();
    // Leaves the choice of port to connect(), which can share one between destinations.
    enable(fd(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);
    const Address source = local.with_port(0);
    const Address target = remote.seen_from(local);
    if ((source.family() == target.family() && !bind_to(fd(), source)) ||
        (connect(fd(), target.get(), target.size()) != 0 && errno != EINPROGRESS))
        return errno;
    return shows(fd(), POLLOUT) ? std::optional(dial_outcome()) : std::nullopt;
}

void Conversation::finish_dial(std::optional<int> outcome, Done done) {
    received_ = [done = std::move(done)](int error, std::span<const std::byte>) { done(error); };
    if (outcome) {
        immediate_ = Timer(0us, [this, error = *outcome] { finish(error); });
        return;
    }
    watch_ = Watch(fd(), Watch::For::writing, [this] {
        watch_.cancel();
        finish(dial_outcome());
    });
}

int Conversation::dial_outcome() const {
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size);
    // With no listener, TCP may pick the target as the source port and connect the socket to itself.
    const Address here = local_address_of(fd());
    const Address there = peer_address_of(fd());
    return error == 0 && here.same_host(there) && here.port() == there.port() ? ECONNREFUSED : error;
}

void Conversation::receive(Measure measure, Received received) {
    // The watch of an earlier message is kept, since making one takes several system calls.
    if (!listening_)
        cancel();
    received_ = nullptr;
    arrived_ = 0;
    // With room for the first piece made now, the end of the stream is seen even if memory runs out.
    inbox_.resize(measure({}));
    measure_ = std::move(measure);
    received_ = std::move(received);
    if (listening_)
        return;
    watch_ = Watch(fd(), Watch::For::reading, [this] {
        if (!received_)
            cancel();
        else if (const int error = read_available(); error != EAGAIN)
            finish(error);
    });
    listening_ = true;
}

void Conversation::cancel() {
    watch_.cancel();
    immediate_.cancel();
    received_ = nullptr;
    listening_ = false;
}

/// Gives 0 once the message is whole, EAGAIN while more is to come, or the error for `Received`.
int Conversation::read_available() {
    while (arrived_ < inbox_.size()) {
        const ssize_t got = read_piece(std::span(inbox_).subspan(arrived_));
        if (got == 0 || (got < 0 && (errno == ECONNRESET || errno == EPIPE)))
            return arrived_ == 0 ? ECONNRESET : EPROTO;
        if (got < 0)
            return errno == EINTR ? EAGAIN : errno;
        arrived_ += static_cast<std::size_t>(got);
        if (arrived_ < inbox_.size())
            return EAGAIN;
        const std::size_t wanted = measure_(inbox_);
        if (wanted < arrived_)
            return EPROTO;
        try {
            inbox_.resize(wanted);
        } catch (const std::bad_alloc&) {
            return ENOMEM;
        }
    }
    return 0;
}

ssize_t Conversation::read_piece(std::span<std::byte> room) {
    std::array<UniqueFd, most_passed_files> files;
    const long count = receive_with_files(fd(), room, files);
    try {
        for (UniqueFd& file : files)
            if (file && descriptors_.size() < files.size())
                descriptors_.push_back(std::move(file));
    } catch (const std::bad_alloc&) {
        // The message then lacks them, as it does when the process is out of descriptors.
    }
    return count;
}

void Conversation::finish(int error) {
    const Received received = std::exchange(received_, nullptr);
    const std::vector<std::byte> message = std::exchange(inbox_, {});
    received(error, error == 0 ? std::span(message) : std::span<const std::byte>());
}

bool Conversation::send(std::span<const std::byte> message, std::span<const int> descriptors) {
    // A handshake is far smaller than any socket buffer, so a short write means a broken connection.
    return send_with_files(fd(), message, descriptors) == std::ssize(message);
}

UniqueFd Conversation::release() {
    cancel();
    return socket_.release();
}

/// The callers of every acceptor that have yet to greet, oldest first.
class Acceptor::SilentCallers {
public:
    /// A forked child starts afresh, since the callers that it inherited are the parent's.
    static std::shared_ptr<SilentCallers> of_this_process() {
        // Never destroyed: other threads may still listen while the process exits.
        static auto& current = *new std::weak_ptr<SilentCallers>;
        auto callers = current.lock();
        if (!callers || callers->generation_ != fork_generation())
            current = callers = std::make_shared<SilentCallers>();
        return callers;
    }

    void add(const Acceptor& acceptor, std::unique_ptr<Conversation> conversation, Greeted heard,
             bool answered) {
        std::list<Caller> fresh;
        fresh.push_back({&acceptor, std::move(conversation), std::move(heard), Clock::now(), answered});
        const auto caller = fresh.begin();
        caller->conversation->receive(acceptor.measure_,
                                      [this, caller](int error, std::span<const std::byte> message) {
                                          Caller done = std::move(*caller);
                                          list_.erase(caller);
                                          if (error == 0)
                                              done.heard(std::move(done.conversation), message);
                                      });
        list_.splice(list_.end(), fresh);
        if (list_.size() == always_kept + 1)
            drop_surplus();
    }

    void remove_those_of(const Acceptor& acceptor) {
        list_.remove_if([&acceptor](const Caller& caller) { return caller.acceptor == &acceptor; });
    }

    [[nodiscard]] bool have_their_share() const {
        return list_.size() > static_cast<std::size_t>(sysconf(_SC_OPEN_MAX)) / descriptor_share;
    }

    [[nodiscard]] bool oldest_may_still_reply() const {
        return !list_.empty() && list_.front().answered && Clock::now() - list_.front().arrival < reply_time;
    }

    /// Drops the oldest caller, unless it has spoken and is about to be read.
    bool drop_oldest() {
        if (list_.empty() || oldest_may_still_reply())
            return false;
        if (shows(list_.front().conversation->fd(), POLLIN)) {
            // One that trickles its greeting must not shield those behind it.
            list_.splice(list_.end(), list_, list_.begin());
            return false;
        }
        list_.pop_front();
        return true;
    }

private:
    using Clock = std::chrono::steady_clock;

    struct Caller {
        const Acceptor* acceptor;
        std::unique_ptr<Conversation> conversation;
        Greeted heard;
        Clock::time_point arrival;
        bool answered;
    };

    void drop_surplus() {
        const Clock::time_point overdue = Clock::now() - surplus_limit;
        while (list_.size() > always_kept && list_.front().arrival <= overdue && drop_oldest()) {
        }
        if (list_.size() > always_kept)
            review_ = Timer(1s, [this] { drop_surplus(); });
    }

    unsigned generation_ = fork_generation();
    std::list<Caller> list_;
    Timer review_;
};

Acceptor::Acceptor(UniqueFd listening, Measure measure, Greeted greeted)
    : listening_(std::move(listening)), measure_(std::move(measure)), greeted_(std::move(greeted)),
      callers_(SilentCallers::of_this_process()) {
    // The kernel drops callers when its queue is full, so a turn of the loop takes a good many.
    constexpr int batch = 64;
    watch_ = Watch(listening_.get(), Watch::For::reading, [this] {
        for (int i = 0; i < batch && accept_one(); ++i) {
        }
    });
}

Acceptor::~Acceptor() {
    callers_->remove_those_of(*this);
    // A child that is about to exec may still hold the socket; this stops the listening all the same.
    shutdown(listening_.get(), SHUT_RDWR);
}

void Acceptor::hear_again(std::unique_ptr<Conversation> conversation, Greeted heard) {
    callers_->add(*this, std::move(conversation), std::move(heard), true);
}

/// False if the next caller, if any, should wait for another turn of the loop.
bool Acceptor::accept_one() {
    if (callers_->have_their_share() && !callers_->drop_oldest()) {
        if (callers_->oldest_may_still_reply())
            watch_.pause(1ms);
        return false;
    }
    UniqueFd socket(accept4(listening_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
        callers_->add(*this, std::make_unique<Conversation>(std::move(socket)), greeted_, false);
        return true;
    }
    const int error = errno;
    // With no descriptor free, accept fails whether or not anyone is calling.
    if (error == EAGAIN || error == EINTR || error == ECONNABORTED || !shows(listening_.get(), POLLIN))
        return false;
    // Out of descriptors or memory: make room if we can, and otherwise leave the caller queued.
    if (!callers_->drop_oldest()) {
        watch_.pause(20ms);
        provider_log()(Topic::warning, "cannot accept a connection: ", errno_text(error));
    }
    return false;
}

} // namespace dapl::transport
