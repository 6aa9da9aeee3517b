// The two ends of an iWARP connection, for its connector.
#pragma once

#include "provider_openib/cm/rdma_active.hpp"
#include "provider_openib/cm/rdma_passive.hpp"
#include "provider_openib/iwarp/trailer.hpp"

namespace dapl::openib {

std::unique_ptr<transport::Connection> dial_iwarp(const ActiveRdmaConnection::Call& call);

/// What an accept takes from its request.
struct IwarpTerms {
    ReadDepths reads;
    std::uint64_t qualifier;
    std::optional<wire::FlagPlace> client_flag; ///< If the request had a trailer.
};

/// Takes `id` unless it throws.
std::unique_ptr<transport::Connection> accept_iwarp(CmChannel& channel, VerbsQp& qp, CmId& id,
                                                    const IwarpTerms& terms, transport::PrivateData data,
                                                    transport::ConnectionEvents& events);

} // namespace dapl::openib
