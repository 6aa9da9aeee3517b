#include "tools/ompi_btl/windows.hpp"

#include "dapl/support/log.hpp"
#include "tools/ompi_btl/attachments.hpp"
#include "tools/ompi_btl/osc_rdma.h"

#include <mpi.h>
#include <ompi/constants.h>
#include <opal/runtime/opal_progress.h>

namespace dapl::btl {
namespace {

// What each rank of a dynamic window tells the others.
struct Member {
    std::uint64_t window;      // its number at that rank
    std::uint64_t detachments; // the address of the count
    Keys keys;                 // of the count
};

// What is known of one rank's part of a window.
struct Known {
    Attachments attachments;
    std::uint64_t detachments = 0;
    std::uint64_t read_at = 0; // Network::polls when the count was last read
};

struct Table {
    struct Release {
        Registrations* registrations;
        void operator()(Keys* held) const { registrations->release(held); }
    };
    using Registered = std::unique_ptr<Keys, Release>;

    Keys keys{}; // that `osc rdma` gives to peers
    std::atomic<std::uint64_t> detachments{0};
    Registered count_keys;
    Attachments attachments;
    std::map<std::uint64_t, Registered> registered; // by address
    std::vector<Member> members;
    int own_rank = 0;
};

// Open MPI's calls name only the window. The network's lock comes before the mutex.
struct Tables {
    Network* network = nullptr;
    Registrations* registrations = nullptr;
    std::mutex mutex;
    std::uint64_t last_number = 0;
    std::map<const ompi_win_t*, Table> by_window;
    std::map<std::uint64_t, Table*> by_number;
    std::map<std::pair<std::uint64_t, std::uint64_t>, Known> known; // by process and window
};

// It is never destroyed, since the service thread may outlive both Windows and the static objects.
Tables& tables = *new Tables;
thread_local Table* new_table = nullptr;

Table& table_of(const ompi_win_t* window) {
    const std::lock_guard lock(tables.mutex);
    return tables.by_window.find(window)->second;
}

// Says whether the peer is alive.
bool wait_for(Peer& peer, Notice kind, void* result, const Query& query, const Keys& keys = {}) {
    constexpr int pending = 1;
    std::atomic<int> status = pending;
    const auto on_done = [](Module*, Peer*, void*, Keys*, void* place, void*, int outcome) {
        *static_cast<std::atomic<int>*>(place) = outcome;
    };
    while (!tables.network->start(peer, {kind, result, nullptr, query, keys, on_done, &status}))
        opal_progress();
    while (status == pending)
        opal_progress();
    return status == OPAL_SUCCESS;
}

Attachment look_up(Peer& peer, std::uint64_t window, std::uint64_t address, std::size_t size) {
    std::unique_lock lock(tables.mutex);
    Known& known = tables.known[{number_of(peer.name), window}];
    Attachment found = known.attachments.find(address, size);
    if (found.length != 0)
        return found;
    const std::uint64_t detachments = known.detachments;
    lock.unlock();
    wait_for(peer, Notice::find_attachment, &found, {address, size, window});
    lock.lock();
    // Another thread may have learnt meanwhile of a detachment that came after this answer.
    if (found.length != 0 && known.detachments == detachments)
        known.attachments.add(found);
    return found;
}

// Says whether the peer is alive.
bool refresh(Peer& peer, const Member& member) {
    const bool is_busy = tables.network->has_transfers_with(peer);
    std::unique_lock lock(tables.mutex);
    Known& known = tables.known[{number_of(peer.name), member.window}];
    // In a burst of accesses, the program has had no way to hear of a detachment.
    if (is_busy && known.read_at == tables.network->polls())
        return true;
    lock.unlock();
    std::uint64_t detachments = 0;
    if (!wait_for(peer, Notice::get, &detachments, {member.detachments, sizeof detachments}, member.keys))
        return false;
    lock.lock();
    if (detachments > known.detachments) {
        known.attachments.clear();
        known.detachments = detachments;
    }
    known.read_at = tables.network->polls();
    return true;
}

int create(ompi_win_t* window, ompi_communicator_t* group) {
    std::unique_lock lock(tables.mutex);
    Table& table = tables.by_window[window];
    table.keys.dynamic_window = ++tables.last_number;
    tables.by_number[tables.last_number] = &table;
    lock.unlock();
    table.count_keys = {
        tables.registrations->register_window(&table.detachments, sizeof table.detachments, true),
        {tables.registrations}};
    tables.network->review_windows();

    int size = 0;
    PMPI_Comm_size(group, &size);
    PMPI_Comm_rank(group, &table.own_rank);
    table.members.resize(size);
    const Member own{table.keys.dynamic_window, address_of(&table.detachments), *table.count_keys};
    if (PMPI_Allgather(&own, sizeof own, MPI_BYTE, table.members.data(), sizeof own, MPI_BYTE, group) !=
        MPI_SUCCESS)
        return OMPI_ERROR;
    new_table = &table;
    return OMPI_SUCCESS;
}

int attach(ompi_win_t* window, void* base, std::size_t size) {
    if (size == 0)
        return OMPI_SUCCESS;
    Table& table = table_of(window);
    Table::Registered keys(tables.registrations->register_window(base, size), {tables.registrations});
    const std::lock_guard lock(tables.mutex);
    if (table.attachments.find(address_of(base), size).length != 0)
        return OMPI_ERR_RMA_ATTACH;
    table.attachments.add({address_of(base), size, *keys});
    table.registered.emplace(address_of(base), std::move(keys));
    return OMPI_SUCCESS;
}

int detach(ompi_win_t* window, const void* base) {
    Table& table = table_of(window);
    const std::lock_guard lock(tables.mutex);
    if (table.registered.erase(address_of(base)) == 0)
        return OMPI_ERR_BASE;
    table.attachments.remove(address_of(base));
    ++table.detachments;
    return OMPI_SUCCESS;
}

int check(ompi_win_t* window, int target, std::uint64_t address, std::size_t size) {
    const Table& table = table_of(window);
    Attachment found{};
    if (target == table.own_rank) {
        found = Windows::answer_search({address, size, table.keys.dynamic_window});
    } else {
        Peer& peer = tables.network->peer(name_of(dapl_name_of_rank(window, target)));
        if (!refresh(peer, table.members.at(target)))
            return OMPI_ERR_UNREACH;
        found = look_up(peer, table.members[target].window, address, 1);
    }
    return Attachments::holds(found, address, size) ? OMPI_SUCCESS : OMPI_ERR_RMA_RANGE;
}

void destroy(ompi_win_t* window) noexcept {
    const std::lock_guard lock(tables.mutex);
    new_table = nullptr;
    const auto node = tables.by_window.extract(window);
    if (!node)
        return;
    const Table& table = node.mapped();
    tables.by_number.erase(table.keys.dynamic_window);
    for (std::size_t rank = 0; rank < table.members.size(); ++rank)
        tables.known.erase({dapl_name_of_rank(window, static_cast<int>(rank)), table.members[rank].window});
}

// No exception may reach Open MPI's C frames.
template <auto call, class... Arguments>
int guarded(Arguments... arguments) noexcept {
    try {
        return call(arguments...);
    } catch (const std::exception& error) {
        opal_output(0, "btl dapl: rank %u: %s", OPAL_PROC_MY_NAME.vpid, error.what());
        return OMPI_ERROR;
    }
}

constexpr dapl_attachment_calls attachment_calls{guarded<create>, guarded<attach>, guarded<detach>,
                                                 guarded<check>, destroy};

} // namespace

Windows::Windows(Network& network, Registrations& registrations) {
    tables.network = &network;
    tables.registrations = &registrations;
}

Windows::~Windows() {
    const std::lock_guard lock(tables.mutex);
    tables.by_number.clear();
    tables.by_window.clear();
}

void Windows::intercept() {
    const std::lock_guard lock(tables.mutex);
    dapl_intercept_windows(&attachment_calls);
}

Keys* Windows::keys_of_new_window(const void* base) {
    return !base && new_table ? &std::exchange(new_table, nullptr)->keys : nullptr;
}

// Open MPI widens some atomics to eight bytes, so an access need only reach into the attachment.
Keys Windows::keys_for(Peer& peer, const Keys& window, const Query& access) {
    const Attachment found = number_of(peer.name) == number_of(OPAL_PROC_MY_NAME)
                                 ? answer_search({access.address, access.length, window.dynamic_window})
                                 : look_up(peer, window.dynamic_window, access.address, access.length);
    if (found.length != 0 || (is_fault_tolerant() && peer.is_lost))
        return found.keys;
    throw std::runtime_error(concat("MPI_ERR_RMA_RANGE: ", describe(peer), " has detached the ",
                                    access.length, " bytes at ", hex(access.address),
                                    " while they were in use"));
}

Attachment Windows::answer_search(const Query& query) {
    const std::lock_guard lock(tables.mutex);
    const auto table = tables.by_number.find(query.operand);
    return table == tables.by_number.end() ? Attachment{}
                                           : table->second->attachments.find(query.address, query.length);
}

} // namespace dapl::btl
