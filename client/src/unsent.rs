//! Tells the calls that a closing connection never delivered from those whose outcome is unknown.

use std::error::Error as StdError;

use tonic::Status;

use crate::{Error, Reason};

pub(crate) fn classify(status: Status) -> Error {
    let was_unsent = std::iter::successors(status.source(), |&cause| cause.source()).any(is_unsent);
    let error = Error::from(status);
    if was_unsent && error.reason() == Reason::OutcomeUnknown { Error::unavailable(error) } else { error }
}

fn is_unsent(cause: &(dyn StdError + 'static)) -> bool {
    // Hyper cancels a request only before it has written any of its body. The others are HTTP/2's promise that the
    // server has not acted on a stream: it came after the last that a graceful GOAWAY admits, or was refused.
    cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
        || cause.downcast_ref::<h2::Error>().is_some_and(|error| {
            let promise = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
            error.is_remote() && error.reason() == Some(promise)
        })
}

#[cfg(test)]
mod tests {
    use hyper::{Request, client::conn::http2::handshake};
    use hyper_util::rt::{TokioExecutor, TokioIo};

    use super::*;

    #[tokio::test]
    async fn a_call_that_was_queued_when_its_connection_closed_may_be_repeated_and_one_that_was_sent_may_not() {
        for (is_sent, reason) in [(false, Reason::Unavailable), (true, Reason::OutcomeUnknown)] {
            let (near, far) = tokio::io::duplex(1 << 16);
            let (mut sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(near)).await.unwrap();
            let answer = sender.send_request(Request::post("http://broker/").body(String::new()).unwrap());
            if is_sent {
                tokio::spawn(connection);
                let mut server = h2::server::handshake(far).await.unwrap();
                drop(server.accept().await.unwrap().unwrap());
            } else {
                drop(connection);
            }
            assert_eq!(classify(Status::from_error(answer.await.unwrap_err().into())).reason(), reason);
        }
    }
}
