#include "dapl/registry/catalog.hpp"

#include "dapl/registry/last_error.hpp"
#include "dapl/registry/provider_library.hpp"
#include "dapl/support/log.hpp"
#include "dapl/support/unique_fd.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <fcntl.h>
#include <set>

namespace dapl::registry {
namespace {

constexpr const char* soft_library = "libdaplsoft.so.2";
constexpr const char* openib_library = "libdaplopenib.so.2";

Entry built_in_entry(const std::string& name, const char* library) {
    return {name, {2, 0}, true, library, "", 0};
}

const char* built_in_library(const std::string& name) {
    if (name == "soft" || name.starts_with("soft-"))
        return soft_library;
    return name.starts_with("openib-") ? openib_library : nullptr;
}

std::string find_dat_conf() {
    std::array<char, PATH_MAX> resolved{};
    if (realpath(concat(own_folder(), "/" DAPL_LIB_TO_ETC).c_str(), resolved.data()) != nullptr)
        if (std::string own = concat(resolved.data(), "/dat.conf"); access(own.c_str(), F_OK) == 0)
            return own;
    for (const char* path : {"/etc/dat.conf", "/etc/rdma/dat.conf"})
        if (access(path, F_OK) == 0)
            return path;
    return "";
}

DatConf unreadable() {
    const int cause = errno;
    return {{}, {{0, true, "", concat("cannot read the file: ", errno_text(cause))}}};
}

DatConf read_dat_conf(const std::string& path) {
    // O_NONBLOCK is for the open alone, which would wait for ever on a named pipe that has no writer.
    const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (!file || fcntl(file.get(), F_SETFL, 0) != 0)
        return unreadable();
    std::string bytes;
    std::array<char, 4096> block{};
    while (bytes.size() <= max_file_bytes) {
        const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()));
        if (count < 0)
            return unreadable();
        if (count == 0)
            break;
        bytes.append(block.data(), count);
    }
    return parse_dat_conf(bytes);
}

} // namespace

Version served_version(const Entry& entry) {
    return entry.version.major == 1 ? Version{2, 0} : entry.version;
}

void require_match(const Entry& entry, const Request& request, const std::string& origin) {
    const Version served = served_version(entry);
    if (served.major != request.version.major || served.minor < request.version.minor)
        throw Failure{
            error(DAT_PROVIDER_NOT_FOUND,
                  served.major != request.version.major ? DAT_MAJOR_NOT_FOUND : DAT_MINOR_NOT_FOUND),
            concat(origin, ": the program needs DAT ", request.version.major, '.', request.version.minor,
                   " and the entry gives ", served.major, '.', served.minor)};
    if (request.thread_safe && !entry.thread_safe)
        throw Failure{error(DAT_PROVIDER_NOT_FOUND, DAT_THREAD_SAFETY_NOT_FOUND),
                      concat(origin, ": the program needs a threadsafe entry and this one is nonthreadsafe")};
}

void log_error(const std::string& line) {
    (registry_log().enabled(Topic::error) ? registry_log() : provider_log())(Topic::error, line);
}

Catalog::Catalog(std::optional<std::string> override_path)
    : override_path_(std::move(override_path)), path_(override_path_ ? *override_path_ : find_dat_conf()) {
    if (!path_.empty())
        file_ = read_dat_conf(path_);
    for (const Problem& problem : file_.problems) {
        if (problem.is_error)
            log_error(describe(problem));
        else
            registry_log()(Topic::warning, describe(problem));
    }
}

std::vector<Entry> Catalog::list() const {
    std::vector<Entry> listed;
    std::set<std::string> names;
    for (const Entry& entry : file_.entries)
        if (names.insert(entry.name).second)
            listed.push_back(entry);
    if (override_path_)
        return listed;
    for (const char* library : {soft_library, openib_library}) {
        try {
            for (const std::string& name : ProviderLibrary(built_in_entry("", library)).built_in_names())
                if (name.size() <= max_name_bytes && names.insert(name).second)
                    listed.push_back(built_in_entry(name, library));
        } catch (const Failure& failure) {
            // An installation need not have both providers.
            registry_log()(Topic::warning, failure.reason);
        }
    }
    return listed;
}

std::vector<Entry> Catalog::candidates(const Request& request) const {
    std::vector<Entry> named;
    std::copy_if(file_.entries.begin(), file_.entries.end(), std::back_inserter(named),
                 [&](const Entry& entry) { return entry.name == request.name; });
    if (const char* library = built_in_library(request.name); library != nullptr && named.empty())
        named.push_back(built_in_entry(request.name, library));

    std::vector<Entry> matching;
    Failure mismatch{error(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED),
                     named.empty() ? why_unknown(request.name) : ""};
    for (const Entry& entry : named) {
        try {
            require_match(entry, request, origin(entry));
            matching.push_back(entry);
        } catch (const Failure& failure) {
            // The subtypes rise from the name to thread safety, so the highest is the nearest miss.
            if (failure.status > mismatch.status)
                mismatch = failure;
        }
    }
    if (matching.empty())
        throw Failure(mismatch);

    // The entry that OFED would have chosen comes first.
    std::stable_partition(matching.begin(), matching.end(), [&](const Entry& entry) {
        return entry.version.major == request.version.major && entry.thread_safe == request.thread_safe;
    });
    return matching;
}

std::string Catalog::origin(const Entry& entry) const {
    return entry.line == 0 ? "built in" : concat(path_, ':', entry.line);
}

std::string Catalog::describe(const Problem& problem) const {
    return concat(path_, problem.line != 0 ? concat(':', problem.line) : "", ": ", problem.text);
}

std::string Catalog::why_unknown(const std::string& name) const {
    for (const Problem& problem : file_.problems)
        if (problem.line == 0 || (!name.empty() && problem.name == name))
            return describe(problem);
    return concat("it is not built in, and ",
                  path_.empty() ? "there is no dat.conf" : concat(path_, " has no such entry"),
                  "; dat-info lists the adapters, and DAT_FALLBACK_IA=NAME opens another in its place");
}

} // namespace dapl::registry
