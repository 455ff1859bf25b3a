//! Resource lists to sizes. `field` is the path of what is read, and is printed only on an error.

use std::collections::BTreeMap;
use std::fmt::Display;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::extended::is_extended_resource;
use crate::text::quoted;
use crate::{Error, Size, quantity};

type List = BTreeMap<String, Quantity>;

/// No architecture has half as many.
const MAX_PAGE_SIZES: usize = 32;
/// Far more than any node offers.
const MAX_EXTENDED_RESOURCES: usize = 64;

/// A size that has the list's amounts as its requests.
pub(super) fn requests(list: Option<&List>, field: &dyn Display) -> Result<Size, Error> {
    let mut size = Size::default();
    for (name, Quantity(text)) in list.into_iter().flatten() {
        let parse = |parser: fn(&str) -> Result<u64, quantity::Error>, text: &str| {
            let field = || format!("{field}[{}]", quoted(name));
            parser(text).map_err(|cause| Error::Quantity { field: field(), text: quoted(text), cause })
        };
        if name == "cpu" {
            size.cpu_request = Some(parse(quantity::parse_millis, text)?);
        } else if name == "memory" {
            size.memory_request = Some(parse(quantity::parse_bytes, text)?);
        } else if let Some(page) = name.strip_prefix("hugepages-") {
            size.hugepages.insert(parse(quantity::parse_bytes, page)?, parse(quantity::parse_bytes, text)?);
        }
    }
    check_page_sizes(&size, field)?;
    Ok(size)
}

pub(super) fn check_page_sizes(size: &Size, field: &dyn Display) -> Result<(), Error> {
    if size.hugepages.contains_key(&0) || size.hugepages.len() > MAX_PAGE_SIZES {
        let problem = format!("hugepages need a page size above zero, and at most {MAX_PAGE_SIZES} sizes");
        return Err(Error::Invalid { field: field.to_string(), problem });
    }
    Ok(())
}

pub(super) fn size(resources: Option<&ResourceRequirements>, field: &dyn Display) -> Result<Size, Error> {
    let Some(resources) = resources else { return Ok(Size::default()) };
    let mut size = requests(resources.requests.as_ref(), &format_args!("{field}.requests"))?;
    let limits = requests(resources.limits.as_ref(), &format_args!("{field}.limits"))?;
    size.cpu_limit = limits.cpu_request;
    size.memory_limit = limits.memory_request;
    size.hugepages.extend(limits.hugepages);
    Ok(size)
}

/// Those of which it asks for any. An amount that cannot be read counts as one, as it is still a sign of a device.
pub(super) fn extended_resources(resources: &ResourceRequirements) -> Box<[(String, u32)]> {
    let listed = [&resources.requests, &resources.limits].into_iter().flatten().flatten();
    let counts = listed.filter(|(name, _)| is_extended_resource(name)).filter_map(|(name, Quantity(amount))| {
        let count = quantity::parse_bytes(amount).map_or(1, |count| u32::try_from(count).unwrap_or(u32::MAX));
        (count > 0).then_some((name, count))
    });
    let counts = BTreeMap::from_iter(counts).into_iter().take(MAX_EXTENDED_RESOURCES);
    counts.map(|(name, count)| (name.clone(), count)).collect()
}
