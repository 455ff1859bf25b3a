//! Every node's booking, by name.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::booking::Booking;

/// A filter visits thousands of nodes, and its time goes to cache misses. So a name is kept in the table itself, as are
/// the counts that a node is judged by.
#[derive(Default)]
pub(crate) struct Bookings(HashMap<SmallVec<[u8; 64]>, Booking>);

impl Bookings {
    pub(crate) fn get(&self, name: &str) -> Option<&Booking> {
        self.0.get(name.as_bytes())
    }

    pub(crate) fn get_or_add(&mut self, name: &str) -> &mut Booking {
        self.0.entry(name.as_bytes().into()).or_default()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(|name| str::from_utf8(name).ok())
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &Booking> {
        self.0.values()
    }

    pub(crate) fn drop_empty(&mut self) {
        self.0.retain(|_, booking| booking.published().is_some() || !booking.reservations().is_empty());
    }
}
