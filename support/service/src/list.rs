//! Lists of any length, a page at a time.

use std::time::Duration;

use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use kube::{Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::request::{Error, within};

/// In pages of 500, room for ten times the 150,000 pods that Kubernetes supports.
const MAX_PAGES: u32 = 3000;

#[derive(Deserialize)]
struct Page<T> {
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// Hands over every `K` of `namespace`, or of all, that `params` selects. Their `limit` is the size of a page, and only one
/// page is in memory at a time. Each object is parsed as `Wire`: `K` itself, or just the fields that are needed.
pub async fn for_each<K, Wire>(
    client: &Client,
    namespace: Option<&str>,
    mut params: ListParams,
    page_timeout: Duration,
    mut visit: impl FnMut(K),
) -> Result<(), Error>
where
    K: Resource<DynamicType = ()> + From<Wire>,
    Wire: DeserializeOwned,
{
    let collection = Request::new(K::url_path(&(), namespace));
    for _ in 0..MAX_PAGES {
        let request = if K::metadata_api() { collection.list_metadata(&params) } else { collection.list(&params) };
        let request = request.map_err(kube::Error::BuildRequest)?;
        let page: Page<Wire> = within(page_timeout, client.request(request)).await?;
        page.items.into_iter().flatten().map(K::from).for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
    Err(Error::TooManyPages(MAX_PAGES))
}
