//! A deadline for a request to the API server, which kube's client does not have.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] kube::Error),
    #[error("the API server gave no answer in {} s", .0.as_secs())]
    NoAnswer(Duration),
    #[error("the list has more than {0} pages")]
    TooManyPages(u32),
}

impl Error {
    /// The HTTP status, if the API server refused the request.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Client(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }
}

pub async fn within<T>(limit: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(limit, request).await.map_err(|_| Error::NoAnswer(limit))??)
}
