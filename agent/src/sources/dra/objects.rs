//! The few fields of a ResourceSlice and a ResourceClaim that matter here. They are the same in every version.

use std::collections::BTreeMap;

use numapod_node::{AllocatedDevice, DeviceId};
use numapod_topology::NodeId;
use serde_json::Value;

use super::location::{Location, locations};

pub(super) struct Slice {
    /// The driver's name, and the pool's.
    pool: (String, String),
    generation: i64,
    devices: Vec<(String, Option<NodeId>)>,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Slice {
    pub(super) fn read(object: &Value, node_of: impl Fn(Location) -> Option<NodeId>) -> Self {
        let (spec, driver) = (&object["spec"], text(&object["spec"]["driver"]));
        let devices = spec["devices"].as_array().into_iter().flatten().map(|device| {
            // `v1beta1` has one level more.
            let attributes = &device.get("basic").unwrap_or(device)["attributes"];
            (text(&device["name"]), locations(attributes, &driver).find_map(&node_of))
        });
        let (devices, generation) = (devices.collect(), spec["pool"]["generation"].as_i64().unwrap_or(0));
        Self { pool: (driver, text(&spec["pool"]["name"])), generation, devices }
    }
}

/// Only a pool's highest generation counts.
pub(super) fn current_devices<'a>(
    slices: impl Iterator<Item = &'a Slice> + Clone,
) -> BTreeMap<DeviceId, Option<NodeId>> {
    let mut highest = BTreeMap::new();
    for slice in slices.clone() {
        let generation = highest.entry(&slice.pool).or_insert(slice.generation);
        *generation = slice.generation.max(*generation);
    }
    let current = slices.filter(|slice| highest.get(&slice.pool) == Some(&slice.generation));
    let devices = current.flat_map(|Slice { pool: (driver, pool), devices, .. }| {
        devices
            .iter()
            .map(|(name, node)| (DeviceId { driver: driver.clone(), pool: pool.clone(), name: name.clone() }, *node))
    });
    devices.collect()
}

pub(super) fn allocated_devices(claim: &Value) -> Result<Vec<AllocatedDevice>, String> {
    let allocation = claim["status"].get("allocation").ok_or("it is not allocated")?;
    let results = allocation["devices"]["results"].as_array().into_iter().flatten();
    // Administrative access is for monitoring devices that others use.
    let devices = results.filter(|result| result["adminAccess"] != true).map(|result| AllocatedDevice {
        request: text(&result["request"]),
        id: DeviceId { driver: text(&result["driver"]), pool: text(&result["pool"]), name: text(&result["device"]) },
    });
    Ok(devices.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pools_highest_generation_counts_in_either_form() {
        let slice = |pool: &str, generation: i64, device: Value| {
            let spec =
                json!({"driver": "gpu.test", "pool": {"name": pool, "generation": generation}, "devices": [device]});
            Slice::read(&json!({"spec": spec}), |place| place.node("/nowhere".as_ref()))
        };
        let on = |node: u32| json!({"numaNode": {"int": node}});
        let slices = [
            slice("a", 2, json!({"name": "new", "attributes": on(1)})),
            slice("a", 1, json!({"name": "old", "attributes": on(0)})),
            slice("b", 1, json!({"name": "beta", "basic": {"attributes": on(3)}})),
            slice("b", 1, json!({"name": "bare"})),
        ];
        let found = current_devices(slices.iter()).into_iter().map(|(id, node)| (id.to_string(), node.map(|it| it.0)));
        let expected = [("gpu.test/a/new", Some(1)), ("gpu.test/b/bare", None), ("gpu.test/b/beta", Some(3))];
        assert_eq!(Vec::from_iter(found), expected.map(|(id, node)| (id.to_owned(), node)));
    }

    #[test]
    fn a_device_that_is_only_monitored_does_not_count() {
        let result =
            |name, admin| json!({"request": "r", "driver": "d", "pool": "p", "device": name, "adminAccess": admin});
        let claim =
            json!({"status": {"allocation": {"devices": {"results": [result("a", true), result("b", false)]}}}});
        assert_eq!(Vec::from_iter(allocated_devices(&claim).unwrap().into_iter().map(|it| it.id.name)), ["b"]);
        assert!(allocated_devices(&json!({"status": {}})).is_err());
    }
}
