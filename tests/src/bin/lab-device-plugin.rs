//! A device plugin for the lab's node: `lab-device-plugin RESOURCE NUMA_NODE` offers the kubelet one imaginary device.
//!
//! It speaks the part of the kubelet's `v1beta1` protocol that a plugin without options is asked for.

use std::convert::Infallible;
use std::future::ready;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use hyper::http::uri::PathAndQuery;
use tokio::net::UnixListener;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;
use tower::service_fn;

const FOLDER: &str = "/var/lib/kubelet/device-plugins";

#[derive(prost::Message)]
struct Registration {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    endpoint: String,
    #[prost(string, tag = "3")]
    resource_name: String,
}

#[derive(prost::Message)]
struct Devices {
    #[prost(message, repeated, tag = "1")]
    devices: Vec<Device>,
}

#[derive(prost::Message)]
struct Device {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    health: String,
    #[prost(message, optional, tag = "3")]
    topology: Option<Topology>,
}

#[derive(prost::Message)]
struct Topology {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<NumaNode>,
}

#[derive(prost::Message)]
struct NumaNode {
    #[prost(int64, tag = "1")]
    id: i64,
}

/// The request and the reply of `Allocate` alike have one entry per container, and the device needs nothing in them.
#[derive(prost::Message)]
struct PerContainer {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<()>,
}

async fn answer(call: hyper::Request<Body>, numa_node: i64) -> hyper::Response<Body> {
    match call.uri().path() {
        "/v1beta1.DevicePlugin/GetDevicePluginOptions" => {
            let no_options = service_fn(|_: Request<()>| ready(Ok(Response::new(()))));
            Grpc::new(ProstCodec::default()).unary(no_options, call).await
        }
        "/v1beta1.DevicePlugin/Allocate" => {
            let grant = service_fn(|request: Request<PerContainer>| ready(Ok(Response::new(request.into_inner()))));
            Grpc::new(ProstCodec::default()).unary(grant, call).await
        }
        "/v1beta1.DevicePlugin/ListAndWatch" => {
            let list = service_fn(move |_: Request<()>| {
                let topology = Some(Topology { nodes: vec![NumaNode { id: numa_node }] });
                let devices =
                    Devices { devices: vec![Device { id: "only".into(), health: "Healthy".into(), topology }] };
                // The kubelet takes the end of the stream for the end of the plugin.
                ready(Ok(Response::new(tokio_stream::once(Ok(devices)).chain(tokio_stream::pending()))))
            });
            Grpc::new(ProstCodec::default()).server_streaming(list, call).await
        }
        path => Status::unimplemented(path).into_http(),
    }
}

async fn register(endpoint: String, resource_name: String) -> Result<()> {
    let channel = Endpoint::from_shared(format!("unix://{FOLDER}/kubelet.sock"))?.connect().await?;
    let mut kubelet = tonic::client::Grpc::new(channel);
    kubelet.ready().await?;
    let request = Request::new(Registration { version: "v1beta1".into(), endpoint, resource_name });
    let method = PathAndQuery::from_static("/v1beta1.Registration/Register");
    kubelet.unary::<_, (), _>(request, method, ProstCodec::default()).await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Ok([_, resource, numa_node]) = <[String; 3]>::try_from(Vec::from_iter(env::args())) else {
        bail!("usage: lab-device-plugin RESOURCE NUMA_NODE");
    };
    let numa_node: i64 = numa_node.parse().context("NUMA_NODE")?;
    let endpoint = format!("lab{numa_node}.sock");
    let socket = format!("{FOLDER}/{endpoint}");
    // An earlier run leaves its socket. If it cannot be removed, the bind says so.
    let _ = fs::remove_file(&socket);
    let connections = UnixListenerStream::new(UnixListener::bind(&socket).context(socket)?);
    let plugin = service_fn(move |call| async move { Ok::<_, Infallible>(answer(call, numa_node).await) });
    let serve = async { Ok(Server::builder().serve_with_incoming(plugin, connections).await?) };
    tokio::try_join!(serve, register(endpoint, resource)).map(drop)
}
