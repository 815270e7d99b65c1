//! Raft's frames on a bare TLS connection. They need nothing of gRPC, whose work on a small one costs more than Raft's.
//!
//! The caller sends each `Frame` after its size, as a big-endian `u32`. The callee sends only pulses of one byte: the first says
//! that it is serving, and the others that it still is. Once the caller is gone, they fail when TCP gives up.

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use bytes::{BufMut, BytesMut};
use cauce_proto::internal::Frame;
use cauce_record::limits::MODULE_MESSAGE_BYTES_MAX;
use futures_util::{Stream, StreamExt};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    time::{sleep, timeout},
};

use super::dialer::SILENCE_MAX;

/// Its name in the TLS handshake.
pub const PROTOCOL: &str = "cauce-frames/1";
const PULSE_INTERVAL: Duration = Duration::from_secs(1);

pub async fn await_pulse(connection: &mut (impl AsyncRead + Unpin)) -> Result<()> {
    timeout(SILENCE_MAX, connection.read_u8()).await??;
    Ok(())
}

/// Ends when the frames do, or the callee is gone.
pub async fn send(connection: impl AsyncRead + AsyncWrite, frames: impl Stream<Item = Frame>) -> Result<()> {
    let ((mut incoming, mut outgoing), mut frames) = (split(connection), pin!(frames));
    let write = async {
        while let Some(frame) = frames.next().await {
            let size = frame.encoded_len();
            let mut bytes = Vec::with_capacity(size_of::<u32>() + size);
            bytes.put_u32(size.try_into()?);
            frame.encode(&mut bytes)?;
            outgoing.write_all(&bytes).await?;
            outgoing.flush().await?;
        }
        Ok(())
    };
    let listen = async {
        loop {
            await_pulse(&mut incoming).await?;
        }
    };
    tokio::select! {
        biased;
        ended = write => ended,
        ended = listen => ended,
    }
}

/// The pulses go on however long `deliver` takes, so that a busy broker does not pass for a dead one.
pub async fn receive<F: Future<Output = cauce_proto::Result<()>>>(
    connection: impl AsyncRead + AsyncWrite,
    deliver: impl Fn(Frame) -> F,
) -> Result<Infallible> {
    let (mut incoming, mut outgoing) = split(connection);
    let read = async {
        loop {
            let size = incoming.read_u32().await? as usize;
            ensure!(size <= MODULE_MESSAGE_BYTES_MAX, "a frame of {size} bytes is too large");
            let (mut bytes, mut rest) = (BytesMut::with_capacity(size), (&mut incoming).take(size as u64));
            while bytes.len() < size {
                ensure!(rest.read_buf(&mut bytes).await? > 0, "a frame is cut short");
            }
            deliver(Frame::decode(bytes.freeze())?).await?;
        }
    };
    let pulse = async {
        loop {
            outgoing.write_u8(0).await?;
            outgoing.flush().await?;
            sleep(PULSE_INTERVAL).await;
        }
    };
    tokio::select! {
        biased;
        ended = pulse => ended,
        ended = read => ended,
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use futures_util::stream;
    use tokio::{io::duplex, sync::mpsc, time::Instant};

    use super::*;

    fn frame(size: usize) -> Frame {
        Frame { messages: Vec::from_iter((size > 0).then(|| vec![size as u8; size].into())), ..Frame::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn frames_arrive_whole_and_in_order_however_slowly_they_are_taken() {
        let ((caller, callee), (taken, mut arrived)) = (duplex(100), mpsc::channel(1));
        let frames = [0, 1, 96, 100_000, 0, 7].map(frame);
        let sending = tokio::spawn(send(caller, stream::iter(frames.clone()).chain(stream::pending())));
        let take = async move |frame| taken.send(frame).await.map_err(cauce_proto::Error::internal);
        let check = async {
            for frame in frames {
                sleep(3 * SILENCE_MAX).await;
                assert_eq!(arrived.recv().await, Some(frame));
            }
        };
        tokio::select! {
            Err(error) = receive(callee, |frame| take(frame)) => panic!("{error}"),
            () = check => assert!(!sending.is_finished()),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_callee_that_has_closed_is_noticed_at_once_and_a_silent_one_in_time() {
        let (began, (caller, _)) = (Instant::now(), duplex(100));
        assert!(send(caller, stream::pending()).await.is_err() && began.elapsed().is_zero());
        let (caller, _silent) = duplex(100);
        assert!(send(caller, stream::repeat(frame(30))).await.is_err());
        assert_eq!(began.elapsed(), SILENCE_MAX);
    }

    #[tokio::test]
    async fn what_is_no_frame_ends_the_connection() {
        for (bytes, why) in
            [(&[255; 4][..], "too large"), (&[0, 0, 0, 9, 8], "cut short"), (&[0, 0, 0, 1, 7], "decode")]
        {
            let connection = tokio::io::join(bytes, tokio::io::sink());
            let Err(error) = receive(connection, |_| ready(Err(cauce_proto::Error::internal("delivered")))).await;
            assert!(error.to_string().contains(why), "{error}");
        }
    }
}
