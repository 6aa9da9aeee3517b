#include "tools/dat-conform/session.hpp"

#include "tools/common/dat_check.hpp"
#include "tools/dat-conform/fixture.hpp"

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstdio>
#include <list>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace conform {
namespace {

using namespace dapl::tools;
using namespace std::chrono_literals;

constexpr auto greeting_limit = 10s;
constexpr int max_served_at_once = 128;
constexpr int client_finished = 3; // the exit status of the process that served a `finish`

// The two ends run halves of the same code and pass each other values as they lie in memory.
const std::string build = std::string(DAT_CONFORM_VERSION) +
                          (std::endian::native == std::endian::little ? "-le" : "-be") +
                          std::to_string(8 * sizeof(void*));

void open_adapter(Side& t) {
    DAT_EVD_HANDLE async = nullptr;
    DAT_IA_HANDLE ia = nullptr;
    check(dat_ia_open(t.adapter.data(), 8, &async, &ia), "opening the adapter " + t.adapter);
    check(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG), "closing the adapter " + t.adapter);
}

const Check adapter_opens{"open", "", open_adapter, false, false};
const Check server_answers{"greeting", "", [](Side&) {}, true, false};

const Check* find_check(const std::string& name) {
    const auto found = std::ranges::find(all_checks(), name, &Check::name);
    return found != all_checks().end() ? &*found : name == server_answers.name ? &server_answers : nullptr;
}

// A trial together with its connection to the server.
struct Running {
    Running(const Options& options, const Check& check, const std::string& argument) {
        const bool remote = check.paired && !options.server_host.empty();
        if (remote) {
            server = Channel::connect(options.server_host, options.port, greeting_limit);
            server.send(encode({Kind::start, options.time_limit, build + " " + check.name}));
        }
        trial.emplace(Assignment{&check, options.adapter, options.time_limit, true, argument},
                      remote ? &server : nullptr, options.verbose);
    }

    Channel server;
    std::optional<Trial> trial;
    std::size_t index = 0;
};

void insist_on(Options options, const Check& check) {
    // A short limit is meant for the checks; a cold start may take longer.
    options.time_limit = std::max(options.time_limit, 60U);
    Running running(options, check, {});
    const Verdict verdict = complete(*running.trial);
    if (verdict.outcome != Outcome::passed)
        throw std::runtime_error(printable(verdict.text));
}

Verdict run_passive_end(const Options& options, const Message& start, Channel& client) {
    if (start.kind != Kind::start)
        throw ProtocolError("the client did not start with the name of a check");
    const std::size_t blank = start.text.find(' ');
    if (start.text.substr(0, blank) != build)
        throw ProtocolError("the server is dat-conform " + build + ", the client " +
                            start.text.substr(0, blank));
    const Check* check = find_check(start.text.substr(blank + 1));
    if (check == nullptr || !check->paired)
        throw ProtocolError("the server has no check " + start.text.substr(blank + 1));
    Trial trial({check, options.adapter, start.number, false, {}}, &client, options.verbose);
    return complete(trial);
}

int serve_connection(const Options& options, Channel& client) {
    Verdict verdict;
    try {
        const Message start = parse_message(client.receive(greeting_limit));
        if (start.kind == Kind::finish)
            return client_finished;
        verdict = run_passive_end(options, start, client);
    } catch (const std::runtime_error& error) {
        verdict = {Outcome::failed, std::string("refused by the server: ") + error.what()};
        std::fprintf(stderr, "dat-conform: refused a client: %s\n", printable(error.what()).c_str());
    }
    try {
        client.send(encode({Kind::verdict, static_cast<std::uint32_t>(verdict.outcome), verdict.text}));
        // Closing with unread input would reset the connection, and the verdict might not be read.
        for (int unread = 0; unread < 100; ++unread)
            client.receive(greeting_limit);
    } catch (const ChannelError&) {
        return 0;
    }
    return 1;
}

Listener listen_for_clients(const Options& options) {
    if (!options.bind_address.empty())
        return Listener(resolve(options.bind_address, options.port).front());
    try {
        return Listener(resolve("::", options.port).front());
    } catch (const std::runtime_error&) {
        return Listener(resolve("0.0.0.0", options.port).front());
    }
}

} // namespace

std::string printable(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char c) { return c != '\n' && (c < ' ' || c > '~'); }, '?');
    return text;
}

std::vector<Result> run_checks(const Options& options, const std::vector<const Check*>& checks,
                               const std::string& argument,
                               const std::function<void(const Result&)>& finished) {
    insist_on(options, adapter_opens);
    if (!options.server_host.empty())
        insist_on(options, server_answers);

    std::vector<Result> results(checks.size());
    const auto record = [&](std::size_t index, const Verdict& verdict, double seconds) {
        results[index] = {checks[index], {verdict.outcome, printable(verdict.text)}, seconds};
        finished(results[index]);
    };
    std::list<Running> running;
    std::string server_lost;
    for (std::size_t next = 0; next < checks.size() || !running.empty();) {
        if (next < checks.size() && running.size() < options.jobs) {
            try {
                if (checks[next]->paired && !server_lost.empty())
                    throw ChannelError(server_lost);
                running.emplace_back(options, *checks[next], argument).index = next;
            } catch (const ChannelError& error) {
                server_lost = error.what();
                record(next, {Outcome::failed, server_lost}, 0);
            }
            ++next;
            continue;
        }
        std::vector<Trial*> trials;
        for (Running& each : running)
            trials.push_back(&*each.trial);
        Trial::wait_for_any(trials);
        running.remove_if([&](Running& each) {
            const auto verdict = each.trial->advance();
            if (verdict)
                record(each.index, *verdict, each.trial->seconds());
            return verdict.has_value();
        });
    }

    if (!options.server_host.empty() && server_lost.empty()) {
        try {
            Channel::connect(options.server_host, options.port, 1s).send(encode({Kind::finish}));
        } catch (const ChannelError& error) {
            std::fprintf(stderr, "dat-conform: the server has gone: %s\n", error.what());
        }
    }
    return results;
}

void serve(const Options& options) {
    insist_on(options, adapter_opens);
    Listener listener = listen_for_clients(options);
    std::printf("Serving %s on port %u\n", options.adapter.c_str(), listener.address().port());
    std::fflush(stdout);

    // A process for each connection, so that a silent client delays nobody else.
    for (int serving = 0;;) {
        int status = 0;
        while (waitpid(-1, &status, serving < max_served_at_once ? WNOHANG : 0) > 0) {
            --serving;
            if (options.once && WIFEXITED(status) && WEXITSTATUS(status) == client_finished)
                return;
        }
        Channel client;
        try {
            client = listener.accept(200ms);
        } catch (const ChannelError&) {
            continue;
        }
        const pid_t process = fork();
        if (process == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            _exit(serve_connection(options, client));
        }
        serving += process > 0 ? 1 : 0;
    }
}

} // namespace conform
