// Starts the ends: as a server, as a client, or both on this host.
#include "tools/dat-perf/ends.hpp"

#include <csignal>
#include <cstdio>
#include <sched.h>
#include <span>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

namespace dapl::perf {
namespace {

using tools::Channel;

std::vector<unsigned> allowed_cpus() {
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot list the CPUs; try --no-pin");
    std::vector<unsigned> cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &set))
            cpus.push_back(cpu);
    return cpus;
}

// Before the adapter opens, so that the library's threads stay on these CPUs too.
void pin(std::span<const unsigned> cpus) {
    if (cpus.empty())
        return;
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const unsigned cpu : cpus)
        CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0 ||
        allowed_cpus().size() != static_cast<std::size_t>(CPU_COUNT(&set)))
        throw std::runtime_error("--cpus names a CPU that this process cannot use");
}

// Each connection may take descriptors.
void raise_descriptor_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

class Child {
public:
    explicit Child(pid_t pid) : pid_(pid) {}
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() {
        if (pid_ > 0 && kill(pid_, SIGKILL) == 0)
            waitpid(pid_, nullptr, 0);
    }

    void join() {
        int status = 0;
        if (waitpid(std::exchange(pid_, 0), &status, 0) > 0 && status != 0)
            throw std::runtime_error("the server process did not end cleanly");
    }

private:
    pid_t pid_;
};

int run_both(const Options& options) {
    std::vector<unsigned> cpus = options.cpus;
    if (options.pin && cpus.empty()) {
        cpus = allowed_cpus();
        cpus.resize(std::min<std::size_t>(cpus.size(), 2 * options.plan.threads));
    }
    pin(cpus);
    auto [client_end, server_end] = Channel::pair();
    const pid_t pid = fork();
    if (pid < 0)
        throw std::system_error(errno, std::generic_category(), "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        client_end.close();
        Control control(std::move(server_end), "client");
        try {
            pin(std::span(cpus).subspan(cpus.size() / 2));
            run_server(options, control.expect<Plan>(), control, std::nullopt);
        } catch (const std::exception&) {
            return exit_failure; // The client has been told, and prints it.
        }
        return 0;
    }
    Child server(pid);
    server_end.close();
    pin(std::span(cpus).first(cpus.size() / 2));
    Control control(std::move(client_end), "server");
    run_client(options, control, std::nullopt);
    server.join();
    return 0;
}

tools::Listener listen(const Options& options) {
    if (!options.bind.empty())
        return tools::Listener(tools::resolve(options.bind, options.port).front());
    try {
        return tools::Listener(tools::resolve("::", options.port).front());
    } catch (const tools::ChannelError&) {
        return tools::Listener(tools::resolve("0.0.0.0", options.port).front()); // A host without IPv6.
    }
}

// A caller that brings no valid plan is turned away, and the server goes on waiting.
void serve_one_client(const Options& options) {
    tools::Listener listener = listen(options);
    std::printf("listening on %s port %u\n", listener.address().host().c_str(), listener.address().port());
    std::fflush(stdout);
    for (;;) {
        Control control(listener.accept(), "client");
        Plan plan;
        try {
            try {
                plan = control.expect<Plan>();
            } catch (const std::exception&) {
                control.fail();
            }
        } catch (const std::exception& error) {
            std::fprintf(stderr, "dat-perf: turned a caller away: %s\n", error.what());
            continue;
        }
        run_server(options, plan, control, control.channel().local_address());
        std::printf("served %s\n", name_of(plan.operation).c_str());
        return;
    }
}

void call_server(const Options& options) {
    const std::chrono::seconds patience(std::min(options.plan.timeout_s, 10U));
    Control control(Channel::connect(options.server, options.port, patience), "server");
    run_client(options, control, control.channel().local_address());
}

int run(const Options& options) {
    raise_descriptor_limit();
    if (options.role == Role::both)
        return run_both(options);
    pin(options.cpus);
    options.role == Role::server ? serve_one_client(options) : call_server(options);
    return 0;
}

} // namespace
} // namespace dapl::perf

int main(int argc, char** argv) {
    using namespace dapl::perf;
    try {
        const auto parsed = parse_options(argc, argv);
        const auto* options = std::get_if<Options>(&parsed);
        return options ? run(*options) : std::get<int>(parsed);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "dat-perf: %s\n", error.what());
        return exit_failure;
    }
}
