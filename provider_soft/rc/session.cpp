#include "provider_soft/rc/session.hpp"

#include "dapl/transport/inlining.hpp"
#include "provider_soft/rc/link_session.hpp"

namespace dapl::soft {

DAPL_INLINE_ACROSS_FILES bool Session::post_short(const transport::SendRequest& posted) noexcept {
    return static_cast<LinkSession<ShmLink>*>(this)->send_at_once<short_payload>(posted);
}

std::unique_ptr<Session> Session::create(QueuePair& qp, ShmLink::Setup setup, EndListeners listeners) {
    return std::make_unique<LinkSession<ShmLink>>(qp, std::move(setup), std::move(listeners));
}

std::unique_ptr<Session> Session::create(QueuePair& qp, TcpLink::Setup setup, EndListeners listeners) {
    return std::make_unique<LinkSession<TcpLink>>(qp, std::move(setup), std::move(listeners));
}

} // namespace dapl::soft
