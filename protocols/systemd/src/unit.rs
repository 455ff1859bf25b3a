//! Sets a unit's properties with no side effect.
//!
//! Whichever property is set, systemd writes all of the cgroup's files anew, and so resets what others wrote straight
//! into them. Those files are read before the call and put back after it.

use std::collections::HashMap;

use numapod_cgroupv2::{CgroupId, File, Setting, Tree, UnitFiles, WriteError};
use zbus::OwnedVariant;

use crate::bus::{Bus, Error};
use crate::properties::{self, RESIZED, Value};

/// Gives those of `settings` that the unit has now. A unit that has them all already is only read.
///
/// It blocks for a few reads and writes of cgroup files. Make one call at a time for a unit.
pub async fn set_unit(
    bus: &Bus,
    tree: &Tree,
    id: &CgroupId,
    mut settings: Vec<Setting>,
) -> Result<Vec<Setting>, Error> {
    let unit = found(tree.unit(id))?;
    // This also waits out a reload, so that the call itself is seldom late.
    let before = bus.properties(&unit).await?;
    // A resize may have brought another quota since this one was decided on. Only a reload can have brought none.
    let state = found(tree.read(id))?;
    settings
        .retain(|setting| setting.file() != File::CpuMax || state.cpu_max.quota_us.is_none() || state.holds(setting));
    let mut changes: Vec<_> = settings.iter().flat_map(properties::of_setting).collect();
    if changes.iter().all(|(name, value)| Value::of(&before, name).as_ref() == Some(value)) {
        return Ok(settings);
    }

    let files = found(tree.unit_files(id))?;
    // Even a moment under a lower memory limit can be an OOM kill, so near that limit the reset must not happen at all.
    let is_near = |limit: u64| tree.memory(id).ok().flatten().is_none_or(|usage| usage.current > limit / 4 * 3);
    let memory_max = files.text("memory.max").map(properties::limit_in);
    if let (Some(in_file), Some(Value::Number(in_unit))) = (memory_max, Value::of(&before, "MemoryMax"))
        && in_unit < in_file
        && is_near(in_unit)
    {
        changes.push(("MemoryMax", Value::Number(in_file)));
    }
    let changes: Vec<_> = changes.into_iter().map(|(name, value)| (name, value.into_variant())).collect();
    let result = bus.set(&unit, &changes).await;
    undo_resets(bus, &unit, &files, &before, &settings).await;
    result.map(|()| settings)
}

async fn undo_resets(
    bus: &Bus,
    unit: &str,
    files: &UnitFiles,
    before: &HashMap<String, OwnedVariant>,
    own: &[Setting],
) {
    let restore = |name: &str| match files.restore(name) {
        Ok(()) | Err(WriteError::Gone) => {}
        Err(error) => tracing::warn!(unit, "cannot put back what systemd reset: {error}"),
    };
    let mut changed = files.changed().inspect_err(|error| tracing::warn!(unit, "{error}")).unwrap_or_default();
    changed.retain(|&name| own.iter().all(|setting| setting.file().name() != name));
    let resized: Vec<_> = RESIZED.into_iter().filter(|(file, _)| changed.contains(file)).collect();
    changed.into_iter().filter(|&name| resized.iter().all(|&(file, _)| file != name)).for_each(restore);
    if resized.is_empty() {
        return;
    }
    // A file whose property changed as well was not reset. It was resized meanwhile, and that must stay.
    let Ok(after) = bus.properties(unit).await else { return };
    let is_reset = |(_, property): &(&str, &str)| Value::of(before, property) == Value::of(&after, property);
    resized.into_iter().filter(is_reset).for_each(|(file, _)| restore(file));
}

fn found<T>(read: Result<Option<T>, numapod_cgroupv2::Error>) -> Result<T, Error> {
    read.map_err(|error| Error::Refused(error.to_string()))?.ok_or_else(|| Error::Refused("the cgroup is gone".into()))
}
