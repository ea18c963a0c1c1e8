//! Serves `/metrics` and `/healthz`. The daemon only takes a snapshot, and another thread does the rest.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::background;
use crate::engine::Roster;
use crate::model::Snapshot;
use crate::report;

/// Past this many, the oldest caller is cut off. Each may hold a page of some megabytes.
const MAX_CALLERS: usize = 8;
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_HEAD_BYTES: usize = 16 << 10;
/// However often it is asked, the daemon takes no more snapshots than one in this time.
const FRESH: Duration = Duration::from_millis(250);

/// Waits for a snapshot.
pub type Scrape = oneshot::Sender<Result<Arc<Snapshot>>>;

#[derive(Clone)]
struct Site {
    scrapes: mpsc::Sender<Scrape>,
}

pub struct Endpoint {
    listener: Option<(SocketAddr, TcpListener)>,
    callers: mpsc::Sender<std::net::TcpStream>,
    scrapes: mpsc::Receiver<Scrape>,
    roster: Roster,
    latest: Option<(Instant, Arc<Snapshot>)>,
}

impl Endpoint {
    pub fn start() -> Result<Self> {
        let ((ask, scrapes), (callers, accepted)) =
            (mpsc::channel(MAX_CALLERS), mpsc::channel(MAX_CALLERS));
        background(ask.clone(), async move || Site { scrapes: ask }.run(accepted).await)?;
        let (listener, roster, latest) = Default::default();
        Ok(Self { listener, callers, scrapes, roster, latest })
    }

    /// If that fails, it stays where it was.
    pub fn listen(&mut self, address: Option<SocketAddr>) -> Result<()> {
        let bind = |address| {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok((address, TcpListener::from_std(listener)?))
        };
        let before = self.listener.as_ref().map(|(address, _)| *address);
        if address != before {
            // The old one may be in the way of the new.
            self.listener = None;
            let bound = address
                .map(|at| bind(at).with_context(|| format!("cannot serve `metrics` at {at}")));
            self.listener = bound
                .transpose()
                .inspect_err(|_| self.listener = before.and_then(|at| bind(at).ok()))?;
        }
        Ok(())
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Scrape {
        loop {
            let accept = async {
                Some((self.callers.reserve().await.ok()?, self.listener.as_ref()?.1.accept().await))
            };
            tokio::select! {
                biased;
                Some(scrape) = self.scrapes.recv() => return scrape,
                Some((place, accepted)) = accept => match accepted.and_then(|(stream, _)| stream.into_std()) {
                    Ok(stream) => place.send(stream),
                    // There may be no file descriptor to spare.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
    }

    /// The latest, if another would be too soon.
    pub fn fresh(&self) -> Option<Arc<Snapshot>> {
        self.latest
            .as_ref()
            .filter(|(at, _)| at.elapsed() < FRESH)
            .map(|(_, snapshot)| snapshot.clone())
    }

    pub fn publish(&mut self, mut snapshot: Snapshot) -> Arc<Snapshot> {
        self.roster.thin(Instant::now(), &mut snapshot.classes);
        self.latest.insert((Instant::now(), snapshot.into())).1.clone()
    }
}

impl Site {
    async fn run(self, mut accepted: mpsc::Receiver<std::net::TcpStream>) {
        // The oldest first.
        let mut callers = VecDeque::<AbortHandle>::new();
        while let Some(stream) = accepted.recv().await {
            callers.retain(|caller| !caller.is_finished());
            if callers.len() == MAX_CALLERS {
                callers.pop_front().inspect(|oldest| oldest.abort());
            }
            callers.extend(
                TcpStream::from_std(stream)
                    .map(|stream| tokio::spawn(self.clone().serve(stream)).abort_handle()),
            );
            tokio::task::yield_now().await;
        }
    }

    async fn serve(self, stream: TcpStream) {
        let service = service_fn(|request| self.respond(request));
        let mut http = http1::Builder::new();
        let connection = http
            .keep_alive(false)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let _ = timeout(PATIENCE, connection).await;
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let page = match (request.method(), request.uri().path()) {
            (&Method::GET | &Method::HEAD, "/metrics") => self.metrics().await,
            (&Method::GET | &Method::HEAD, "/healthz") => self.health().await,
            (&Method::GET | &Method::HEAD, _) => {
                Ok((StatusCode::NOT_FOUND, "see /metrics and /healthz\n".into()))
            }
            _ => Ok((StatusCode::METHOD_NOT_ALLOWED, String::new())),
        };
        let (status, text) =
            page.unwrap_or_else(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")));
        let mut response = Response::new(text.into());
        *response.status_mut() = status;
        let headers = [
            (CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (ALLOW, "GET, HEAD"),
        ];
        response
            .headers_mut()
            .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Ok(response)
    }

    async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let (scrape, snapshot) = oneshot::channel();
        self.scrapes.send(scrape).await.ok().context("the daemon is stopping")?;
        snapshot.await?
    }

    async fn metrics(&self) -> Result<(StatusCode, String)> {
        Ok((StatusCode::OK, report::metrics(&*self.snapshot().await?)?))
    }

    async fn health(&self) -> Result<(StatusCode, String)> {
        Ok(match &self.snapshot().await?.health.faults[..] {
            [] => (StatusCode::OK, "ok\n".into()),
            faults => (StatusCode::SERVICE_UNAVAILABLE, faults.join("\n") + "\n"),
        })
    }
}
