//! A value as gzipped JSON, which the API shows in base64.

use std::io::{self, BufReader, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A node of 250 pods has some 200 KiB.
const MAX_UNPACKED_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Packed(ByteString);

impl Packed {
    pub fn of_json(json: &[u8]) -> io::Result<Self> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(json)?;
        Ok(Self(ByteString(encoder.finish()?)))
    }

    pub fn unpack<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_reader(BufReader::new(GzDecoder::new(&*self.0.0).take(MAX_UNPACKED_BYTES)))
    }
}
