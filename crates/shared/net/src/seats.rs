//! Sharing the process's file descriptors among its listeners.
//!
//! Each client costs a descriptor, and so do channels, files, sinks and the control socket. The listeners together
//! therefore get only what a reserve leaves over. Three quarters of that go to whoever asks first. The last quarter
//! is divided equally among the listeners, so that a flood at one leaves every other some room, also one that a
//! later reload adds.

use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

static HOUSE: Mutex<House> = Mutex::new(House { listeners: 0, clients: 0 });

/// All listeners of the process.
struct House {
    listeners: usize,
    clients: usize,
}

/// One listener's claim on descriptors for its clients.
#[derive(Debug)]
pub struct Seats {
    /// It changes only under the lock of [`HOUSE`].
    taken: Arc<AtomicUsize>,
}

/// One client's descriptor. Keep it for as long as the connection is open.
#[derive(Debug)]
pub struct Seat(Arc<AtomicUsize>);

impl Seats {
    /// Counts as a listener until it is dropped.
    pub fn claim() -> Self {
        HOUSE.lock().listeners += 1;
        Self { taken: Arc::default() }
    }

    /// A seat for a client that has just been accepted, or `None` if it must be turned away.
    pub fn take(&self, socket: &impl AsRawFd) -> Option<Seat> {
        let limit = file_limit();
        let mut house = HOUSE.lock();
        if !house.admits(self.taken.load(Relaxed), socket.as_raw_fd() as usize, limit) {
            return None;
        }
        house.clients += 1;
        self.taken.fetch_add(1, Relaxed);
        Some(Seat(self.taken.clone()))
    }
}

impl House {
    /// Whether a listener with `taken` clients may keep one more, whose descriptor has this number.
    fn admits(&self, taken: usize, descriptor: usize, limit: usize) -> bool {
        // A quarter is what a source of files keeps open by default.
        let reserve = (limit / 4 + 256).min(limit / 2).min(4096);
        let seats = limit - reserve;
        let set_aside = seats / 4;
        let has_own_seat = taken < set_aside.div_ceil(self.listeners.max(1)) && self.clients < seats;
        // The kernel gives out the lowest free number, so a high one shows that the rest of the agent has outgrown
        // its reserve.
        let is_process_short = descriptor >= limit - reserve / 4;
        !is_process_short && (self.clients < seats - set_aside || has_own_seat)
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        HOUSE.lock().listeners -= 1;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut house = HOUSE.lock();
        house.clients -= 1;
        self.0.fetch_sub(1, Relaxed);
    }
}

/// How many descriptors the process may have.
pub fn file_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// How many descriptors the clients of all listeners hold.
pub fn seated_clients() -> usize {
    HOUSE.lock().clients
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Floods a listener that has no clients yet, and returns how many it admits.
    fn flood(house: &mut House, limit: usize) -> usize {
        let mut taken = 0;
        while house.admits(taken, house.clients, limit) {
            taken += 1;
            house.clients += 1;
        }
        taken
    }

    #[test]
    fn floods_leave_the_reserve_and_a_share_for_every_listener() {
        let mut house = House { listeners: 3, clients: 0 };
        assert_eq!([(); 3].map(|()| flood(&mut house, 1024)), [384, 43, 43]);
        // Listeners that come later find room too, until only the reserve is left.
        for expected in [32, 10, 0] {
            house.listeners += 1;
            assert_eq!(flood(&mut house, 1024), expected);
        }
        assert_eq!(house.clients, 512);
    }

    #[test]
    fn a_usual_limit_does_not_cut_into_the_default_of_max_connections() {
        assert!(
            flood(&mut House { listeners: 1, clients: 0 }, 65_536) > crate::Limits::default().connections
        );
    }

    #[test]
    fn the_last_descriptors_go_to_no_client_whoever_holds_the_others() {
        let house = House { listeners: 1, clients: 0 };
        assert!(house.admits(0, 895, 1024) && !house.admits(0, 896, 1024));
    }
}
