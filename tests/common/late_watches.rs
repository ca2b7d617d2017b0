//! A proxy in the client's process, which holds back what watches bring and lets all else through.

use bytes::Bytes;
use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use http_body::{Body, Frame};
use kube::Client;
use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};
use tokio::time::{Instant, sleep_until};

struct Late(BoxStream<'static, kube::Result<Frame<Bytes>>>);

impl Body for Late {
    type Data = Bytes;
    type Error = kube::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<kube::Result<Frame<Bytes>>>> {
        self.0.poll_next_unpin(cx)
    }
}

fn hold_back(mut body: kube::client::Body, lag: Duration) -> Late {
    let (sender, frames) = mpsc::unbounded();
    tokio::spawn(async move {
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
            && sender.unbounded_send((Instant::now() + lag, frame)).is_ok()
        {}
    });
    let when_due = async |(due, frame)| {
        sleep_until(due).await;
        frame
    };
    Late(frames.then(when_due).boxed())
}

/// Each piece of a watch reaches this client `lag` after the server sent it.
pub fn client(direct: Client, lag: Duration) -> Client {
    let send = move |request: http::Request<_>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let (direct, lag) = (direct.clone(), if is_watch { lag } else { Duration::ZERO });
        async move { direct.send(request).await.map(|response| response.map(|body| hold_back(body, lag))) }
    };
    Client::new(tower::service_fn(send), "default")
}
