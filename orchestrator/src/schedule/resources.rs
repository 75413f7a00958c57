//! What tasks need and workers offer, in integers, so that no rounding decides whether a task fits.

use std::ops::{AddAssign, SubAssign};

/// An amount of one host or one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount {
    /// In thousandths of a core, or of a device.
    pub compute: u32,
    pub memory_mib: u32,
}

impl Amount {
    fn holds(self, need: Self) -> bool {
        self.compute >= need.compute && self.memory_mib >= need.memory_mib
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.compute += other.compute;
        self.memory_mib += other.memory_mib;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        self.compute -= other.compute;
        self.memory_mib -= other.memory_mib;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Needs {
    pub host: Amount,
    /// What the task takes of one device, on a worker that has any. Other workers run it on the CPU.
    pub device: Option<Amount>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub host: Amount,
    pub devices: Vec<Amount>,
}

/// Where on a worker a task runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cpu,
    Device(usize),
}

impl Capacity {
    /// The emptiest place that holds `needs`.
    pub(super) fn place(&self, needs: Needs) -> Option<Place> {
        if !self.host.holds(needs.host) {
            return None;
        }
        let Some(need) = needs.device.filter(|_| !self.devices.is_empty()) else { return Some(Place::Cpu) };
        let fitting = self.devices.iter().enumerate().rev().filter(|(_, free)| free.holds(need));
        fitting.max_by_key(|&(_, free)| free).map(|(index, _)| Place::Device(index))
    }

    pub(super) fn holds_at(&self, needs: Needs, place: Place) -> bool {
        let on_device =
            |index: usize| self.devices.get(index).zip(needs.device).is_some_and(|(free, need)| free.holds(need));
        self.host.holds(needs.host)
            && match place {
                Place::Cpu => true,
                Place::Device(index) => on_device(index),
            }
    }

    /// `part` must be a part of this.
    pub(super) fn less(&self, part: &Self) -> Self {
        let mut rest = self.clone();
        rest.host -= part.host;
        rest.devices.iter_mut().zip(&part.devices).for_each(|(rest, &part)| *rest -= part);
        rest
    }

    pub(super) fn take(&mut self, needs: Needs, place: Place) {
        self.adjust(needs, place, Amount::sub_assign);
    }

    pub(super) fn give_back(&mut self, needs: Needs, place: Place) {
        self.adjust(needs, place, Amount::add_assign);
    }

    fn adjust(&mut self, needs: Needs, place: Place, change: fn(&mut Amount, Amount)) {
        change(&mut self.host, needs.host);
        if let (Place::Device(index), Some(need)) = (place, needs.device) {
            change(&mut self.devices[index], need);
        }
    }
}
