#include "provider_openib/adapter_name.hpp"

#include <algorithm>
#include <charconv>

namespace dapl::openib {

using transport::Error;
using transport::Fault;

namespace {

constexpr std::string_view built_in_prefix = "openib-";

std::optional<std::uint8_t> small_number(std::string_view text) {
    std::uint8_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::vector<std::string> words_of(std::string_view text) {
    std::vector<std::string> words;
    for (std::size_t start = 0; (start = text.find_first_not_of(" \t", start)) != std::string_view::npos;
         start += words.back().size())
        words.emplace_back(text.substr(start, text.find_first_of(" \t", start) - start));
    return words;
}

AdapterChoice from_built_in_name(const std::string& name) {
    std::string_view rest = name;
    if (!rest.starts_with(built_in_prefix))
        throw Error(Fault::bad_argument, concat("the entry ", name, " names no device in its parameters"));
    rest.remove_prefix(built_in_prefix.size());
    const Method method = rest.ends_with('s') ? Method::socket : Method::rdma_cm;
    rest.remove_suffix(method == Method::socket ? 1 : 0);
    const std::size_t dash = rest.rfind('-');
    const auto port = dash == std::string_view::npos ? std::nullopt : small_number(rest.substr(dash + 1));
    if (!port)
        throw Error(Fault::no_device, name + " is not of the form openib-DEVICE-PORT or openib-DEVICE-PORTs");
    return {{std::string(rest.substr(0, dash)), *port}, method};
}

void choose_by_interface(AdapterChoice& choice, const std::string& name) {
    const auto [interface, address] = transport::find_local_address(name);
    const auto port = port_of(address);
    if (!port)
        throw Error(Fault::no_device,
                    concat("no RDMA device serves interface ", interface, " (", address.text(),
                           "); see `rdma link`, and is the module rdma_ucm loaded?"));
    choice.port = *port;
    choice.address = address;
}

} // namespace

AdapterChoice choose_adapter(const transport::AdapterSpec& spec) {
    const std::vector<std::string> words = words_of(spec.parameters);
    if (words.empty())
        return from_built_in_name(spec.name);

    const bool socket_front = spec.front == "scm" || spec.front == "ucm";
    AdapterChoice choice{{words.front()}, socket_front ? Method::socket : Method::rdma_cm};
    for (std::size_t i = 1; i < words.size(); ++i) {
        const std::string_view word = words[i];
        const auto port = i == 1 ? small_number(word) : std::nullopt;
        const auto gid_index = word.starts_with("gid=") ? small_number(word.substr(4)) : std::nullopt;
        if (port)
            choice.port.number = *port;
        else if (gid_index)
            choice.gid_index = gid_index;
        else if (word == "rdma" || word == "socket")
            choice.method = word == "rdma" ? Method::rdma_cm : Method::socket;
        else
            throw Error(Fault::bad_argument,
                        concat("the entry ", spec.name, " has the parameters \"", spec.parameters,
                               "\"; expected a device or interface, then [PORT] [rdma|socket] [gid=INDEX]"));
    }
    if (socket_front)
        return choice;
    // Entries for interfaces say port 0; with any other number, an unknown name is taken for a device.
    const auto devices = device_names();
    const bool names_device = std::ranges::find(devices, words.front()) != devices.end();
    if (names_device && choice.port.number == 0)
        choice.port.number = 1;
    const bool gives_port = words.size() > 1 && small_number(words[1]).value_or(0) != 0;
    if (!names_device && (!gives_port || !spec.front.empty()))
        choose_by_interface(choice, words.front());
    return choice;
}

} // namespace dapl::openib

std::vector<std::string> dapl::transport::built_in_adapters() {
    using namespace openib;
    std::vector<std::string> names;
    for (const std::string& device : device_names()) {
        Owned<ibv_context> context;
        try {
            context = open_context(device);
        } catch (const Error& error) {
            provider_log()(Topic::warning, error.what());
            continue;
        }
        ibv_port_attr port{};
        for (std::uint8_t number = 1;
             number != 0 && DAPL_VERB(ibv_query_port, context.get(), number, &port) == 0; ++number) {
            if (port.state != IBV_PORT_ACTIVE)
                continue;
            names.push_back(concat(built_in_prefix, device, '-', +number));
            if (context->device->transport_type != IBV_TRANSPORT_IWARP)
                names.push_back(names.back() + 's');
        }
    }
    return names;
}
