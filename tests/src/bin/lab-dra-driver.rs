//! A DRA driver for the lab's node: `lab-dra-driver NAME` registers with the kubelet, and prepares every claim.
//!
//! Like dranet it names no device in its answers, so PodResources lists none. A test publishes its ResourceSlice.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::ready;
use std::{env, fs};

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use numapod_api::authority;
use tokio::net::UnixListener;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

#[derive(prost::Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

#[derive(prost::Message)]
struct Claims {
    #[prost(message, repeated, tag = "1")]
    claims: Vec<Claim>,
}

#[derive(prost::Message)]
struct Claim {
    #[prost(string, tag = "2")]
    uid: String,
}

/// An empty entry, by the claim's UID, is a success.
#[derive(prost::Message)]
struct Outcomes {
    #[prost(btree_map = "string, message", tag = "1")]
    claims: BTreeMap<String, ()>,
}

async fn answer(call: hyper::Request<Body>, name: String) -> hyper::Response<Body> {
    match call.uri().path().rsplit('/').next().unwrap_or_default() {
        "GetInfo" => {
            let info = service_fn(move |_: Request<()>| {
                // With no endpoint, the kubelet makes its calls on the socket of the registration.
                let supported_versions = vec!["v1.DRAPlugin".into()];
                ready(Ok(Response::new(PluginInfo {
                    kind: "DRAPlugin".into(),
                    name: name.clone(),
                    supported_versions,
                })))
            });
            Grpc::new(ProstCodec::default()).unary(info, call).await
        }
        "NotifyRegistrationStatus" => {
            let note = service_fn(|_: Request<()>| {
                println!("registered");
                ready(Ok(Response::new(())))
            });
            Grpc::new(ProstCodec::default()).unary(note, call).await
        }
        "NodePrepareResources" | "NodeUnprepareResources" => {
            let succeed = service_fn(|request: Request<Claims>| {
                let claims = request.into_inner().claims.into_iter().map(|claim| (claim.uid, ())).collect();
                ready(Ok(Response::new(Outcomes { claims })))
            });
            Grpc::new(ProstCodec::default()).unary(succeed, call).await
        }
        method => Status::unimplemented(method).into_http(),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let name = env::args().nth(1).context("usage: lab-dra-driver NAME")?;
    let socket = format!("/var/lib/kubelet/plugins_registry/{name}-reg.sock");
    // An earlier run leaves its socket. If it cannot be removed, the bind says so.
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket).context(socket)?;
    loop {
        // The kubelet names the socket's path as the authority.
        let stream = TokioIo::new(authority::remove_from(listener.accept().await?.0));
        let name = name.clone();
        let driver = hyper::service::service_fn(move |call: hyper::Request<Incoming>| {
            let name = name.clone();
            async move { Ok::<_, Infallible>(answer(call.map(Body::new), name).await) }
        });
        tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, driver));
    }
}
