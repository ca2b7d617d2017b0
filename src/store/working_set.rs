//! Decoded copies of the objects that are read repeatedly.
//!
//! A copy is kept where it saves more than it costs, which is in two cases:
//!
//! - **A hot object.** The first read leaves only a note, and a second read while the note is fresh keeps the copy.
//!   Notes and copies are fresh for so short a time that a read at each resync keeps nothing. Time moves in ticks of half
//!   the expiry, which spares most reads the clock.
//! - **A scanned store.** A scan has every object decoded at its peak anyway. So from the second scan on, whatever is
//!   decoded is kept, and the ticks stand still until the scans have stopped.

use super::{cache::Cache, lookup::Found, slots::Slots, table::Key};
use crate::{
    error::Error,
    numbers::trim,
    object::{Decoded, Interned},
};
use std::{
    convert::Infallible,
    ops::Range,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::{runtime::Handle, task::AbortHandle, time::Instant};

const DEFAULT_EXPIRY: Duration = Duration::from_secs(2);
/// Enough for a scan every two minutes that comes a little late.
const DEFAULT_SCAN_EXPIRY: Duration = Duration::from_secs(150);
/// Many programs scan a few times as they start and never again. So the first scans are given less time.
#[cfg(feature = "runtime")]
const FIRST_SCANS_EXPIRY: Duration = Duration::from_secs(90);
/// A read may come just before a tick, so a whole expiry has passed only after three.
const TICKS_TO_EXPIRE: u32 = 3;
const NEVER_READ: u32 = 0;

#[derive(Default)]
struct Cell {
    copy: Option<Decoded>,
    read_at: AtomicU32,
}

pub(super) struct WorkingSet {
    /// By slot. Empty while nothing has been read lately.
    cells: Vec<Cell>,
    copies: usize,
    limit: usize,
    tick_len: Duration,
    tick: u32,
    /// Set while there are cells, or the store is scanned.
    next_tick: Option<Instant>,
    scan_expiry: Duration,
    /// From the first to the latest of the scans that came soon after each other. The end lags by up to a tick.
    scans: Option<Range<Instant>>,
    /// The latest scan came soon after another, and the next tick is not due until it has expired.
    is_scanned: bool,
    /// Whether [`Cache::run_expiry`] is being polled.
    is_driven: bool,
    /// Set if nothing will poll that.
    own_timer: Option<OwnTimer>,
}

/// A task that runs while there are copies, and does not keep the cache alive.
#[derive(Default)]
struct OwnTimer {
    /// The writer's, since a reader may be on any thread. Failing that, the reader's is used.
    runtime: Option<Handle>,
    task: Option<AbortHandle>,
}

impl Drop for WorkingSet {
    fn drop(&mut self) {
        self.stop_own_timer();
    }
}

impl Default for WorkingSet {
    fn default() -> Self {
        Self {
            cells: Vec::new(),
            copies: 0,
            limit: usize::MAX,
            tick_len: DEFAULT_EXPIRY / 2,
            tick: 1,
            next_tick: None,
            scan_expiry: DEFAULT_SCAN_EXPIRY,
            scans: None,
            is_scanned: false,
            is_driven: false,
            own_timer: None,
        }
    }
}

impl WorkingSet {
    /// The number of copies, and the memory of the cells.
    pub fn size(&self) -> (usize, usize) {
        (self.copies, self.cells.capacity() * size_of::<Cell>())
    }

    /// Whether a timer moves the ticks, so that repeated reads need not. A task ends early if its runtime does.
    #[inline]
    fn has_timer(&self) -> bool {
        self.is_driven || self.own_timer.iter().flat_map(|timer| &timer.task).any(|task| !task.is_finished())
    }

    fn start_own_timer(&mut self, cache: &Arc<Cache>) {
        if self.copies > 0
            && !self.has_timer()
            && let Some(timer) = &mut self.own_timer
            && let Some(runtime) = timer.runtime.clone().or_else(|| Handle::try_current().ok())
        {
            timer.task = Some(runtime.spawn(run_own_timer(Arc::downgrade(cache))).abort_handle());
        }
    }

    fn stop_own_timer(&mut self) {
        if let Some(task) = self.own_timer.as_mut().and_then(|timer| timer.task.take()) {
            task.abort();
        }
    }

    /// A tick of the task, which is left to free the last copies at its own pace, and then to end.
    fn tick_own_timer(&mut self) -> Vec<Decoded> {
        let timer = self.own_timer.take();
        let expired = self.expire_if_due();
        self.own_timer = timer.map(|timer| OwnTimer { task: timer.task.filter(|_| self.copies > 0), ..timer });
        expired
    }

    /// When the task that asks should next wake, unless it has been relieved.
    fn next_tick_of_own_timer(&self) -> Option<Instant> {
        self.next_tick
            .filter(|_| self.own_timer.iter().flat_map(|timer| &timer.task).any(|task| task.id() == tokio::task::id()))
    }

    #[inline]
    fn copy(&self, slot: usize, counts_as_read: bool) -> Option<&Decoded> {
        let cell = self.cells.get(slot)?;
        let copy = cell.copy.as_ref()?;
        if counts_as_read && cell.read_at.load(Relaxed) != self.tick {
            cell.read_at.store(self.tick, Relaxed);
        }
        Some(copy)
    }

    /// An object has had to be decoded. A read that does not count leaves no note.
    fn offer(&mut self, slot: usize, copy: &Decoded, counts_as_read: bool) {
        if !counts_as_read && !self.is_scanned {
            return;
        }
        if self.cells.len() <= slot {
            self.cells.resize_with(slot + 1, Cell::default);
        }
        self.next_tick.get_or_insert_with(|| Instant::now() + self.tick_len);
        let cell = &mut self.cells[slot];
        let is_hot = counts_as_read && std::mem::replace(cell.read_at.get_mut(), self.tick) != NEVER_READ;
        if (is_hot || self.is_scanned) && cell.copy.is_none() && self.copies < self.limit {
            cell.copy = Some(copy.clone());
            self.copies += 1;
        }
    }

    #[cfg(feature = "runtime")]
    fn note_scan(&mut self, now: Instant) {
        let first_scan = self.scans.take().filter(|scans| now - scans.end <= self.scan_expiry).map(|scans| scans.start);
        self.scans = Some(first_scan.unwrap_or(now)..now);
        if let Some(first_scan) = first_scan {
            let earned = (FIRST_SCANS_EXPIRY + (now - first_scan)).max(2 * self.tick_len);
            self.is_scanned = true;
            self.next_tick = Some(now + earned.min(self.scan_expiry) + self.tick_len);
        }
    }

    /// Drops the copy but not the note, so that the next version is kept at its first read.
    pub fn invalidate(&mut self, slot: usize) -> Option<Decoded> {
        let copy = self.cells.get_mut(slot)?.copy.take()?;
        self.copies -= 1;
        if self.copies == 0 {
            self.stop_own_timer();
        }
        Some(copy)
    }

    pub fn forget(&mut self, slot: usize) -> Option<Decoded> {
        *self.cells.get_mut(slot)?.read_at.get_mut() = NEVER_READ;
        self.invalidate(slot)
    }

    pub fn invalidate_changed(&mut self, old: &Slots, new: &Slots) -> Vec<Decoded> {
        let is_changed = |&slot: &usize| !old.get(slot).is_some_and(|entry| new.holds(slot, &entry.interned));
        (0..self.cells.len()).filter(is_changed).filter_map(|slot| self.invalidate(slot)).collect()
    }

    #[inline]
    fn is_due(&self) -> bool {
        self.next_tick.is_some_and(|next_tick| next_tick <= Instant::now())
    }

    /// The caller drops the result once it has released the lock.
    pub fn expire_if_due(&mut self) -> Vec<Decoded> {
        let Some(due) = self.next_tick.filter(|_| self.is_due()) else { return Vec::new() };
        let missed = due.elapsed().as_nanos() / self.tick_len.as_nanos();
        self.tick = self.tick.wrapping_add(1 + missed.min(TICKS_TO_EXPIRE.into()) as u32).max(1);
        self.next_tick = Some(Instant::now() + self.tick_len);
        // While the ticks stood still, the notes have told nothing.
        let (tick, was_scanned) = (self.tick, self.is_scanned);
        self.forget_where(|read_at| was_scanned || tick.wrapping_sub(read_at) >= TICKS_TO_EXPIRE)
    }

    fn forget_where(&mut self, is_stale: impl Fn(u32) -> bool) -> Vec<Decoded> {
        self.is_scanned = false;
        let mut expired = Vec::new();
        for slot in 0..self.cells.len() {
            if is_stale(*self.cells[slot].read_at.get_mut()) {
                expired.extend(self.forget(slot));
            }
        }
        trim(&mut self.cells, |cell| cell.read_at.load(Relaxed) == NEVER_READ);
        self.next_tick = self.next_tick.filter(|_| !self.cells.is_empty());
        expired
    }
}

impl Cache {
    /// The decoded object. A read that does not count uses a copy if there is one, and does nothing to make it hot.
    #[inline]
    pub fn get_decoded(
        self: &Arc<Self>,
        key: Key<'_>,
        decode: impl FnOnce(&Interned) -> Result<Decoded, Error>,
        counts_as_read: bool,
    ) -> Option<Result<Decoded, Error>> {
        let state = self.state.read();
        let (slot, entry) = state.table.find(key)?;
        let Some(copy) = state.decoded.copy(slot, counts_as_read).or_else(|| entry.interned.pinned()).cloned() else {
            let cold = Found::new(slot, entry);
            drop(state);
            return Some(self.read_cold(&cold, decode, counts_as_read));
        };
        if !state.decoded.has_timer() && state.decoded.is_due() {
            drop(state);
            self.expire_decoded();
            // The read came before the ticks that were overdue, so it is noted again.
            self.state.read().decoded.copy(slot, counts_as_read);
        }
        Some(Ok(copy))
    }

    /// Notes a read of most of the store, and returns whether such reads are keeping it decoded.
    #[cfg(feature = "runtime")]
    pub fn note_scan(&self) -> bool {
        let now = Instant::now();
        // Scans in quick succession need not shut each other out.
        let is_noted =
            |set: &WorkingSet| set.is_scanned && set.scans.iter().any(|scans| now - scans.end < set.tick_len);
        if is_noted(&self.state.read().decoded) {
            return true;
        }
        drop(self.expire_decoded());
        let decoded = &mut self.state.write().decoded;
        decoded.note_scan(now);
        self.expiry_changed.notify_one();
        decoded.is_scanned
    }

    /// Of these objects, or else of all: the copies that are at hand, and the rest, which are left to
    /// [`Self::read_cold`]. `convert` runs under the lock, so it must not be user code.
    #[cfg(feature = "runtime")]
    pub fn copies_at_hand<T>(
        &self,
        found: Option<Vec<Found>>,
        convert: impl Fn(Decoded) -> Option<T>,
    ) -> (Vec<T>, Vec<Found>) {
        if self.state.read().decoded.is_due() {
            self.expire_decoded();
        }
        let super::cache::State { table, decoded, .. } = &*self.state.read();
        let (mut hot, mut cold) = (Vec::with_capacity(found.as_ref().map_or(table.len(), Vec::len)), Vec::new());
        let mut sort = |slot, interned: &Interned, is_live: bool| match is_live
            .then(|| decoded.copy(slot, true))
            .flatten()
            .or_else(|| interned.pinned())
        {
            Some(copy) => hot.extend(convert(copy.clone())),
            None => cold.push(Found { slot, interned: interned.clone() }),
        };
        match &found {
            None => table.slots.iter().for_each(|(slot, entry)| sort(slot, &entry.interned, true)),
            Some(found) => {
                found.iter().for_each(|one| sort(one.slot, &one.interned, table.slots.holds(one.slot, &one.interned)));
            }
        }
        (hot, cold)
    }

    /// Decodes an object, and keeps the copy if it is hot or the store is scanned.
    pub fn read_cold(
        self: &Arc<Self>,
        cold: &Found,
        decode: impl FnOnce(&Interned) -> Result<Decoded, Error>,
        counts_as_read: bool,
    ) -> Result<Decoded, Error> {
        let copy = decode(&cold.interned)?;
        let mut state = self.state.write();
        let expired = state.decoded.expire_if_due();
        let was_idle = state.decoded.next_tick.is_none();
        if state.table.slots.holds(cold.slot, &cold.interned) {
            state.decoded.offer(cold.slot, &copy, counts_as_read);
            state.decoded.start_own_timer(self);
        }
        let has_woken = was_idle && state.decoded.next_tick.is_some();
        drop(state);
        drop(expired);
        if has_woken {
            self.expiry_changed.notify_one();
        }
        Ok(copy)
    }

    pub fn decoded_len(&self) -> usize {
        self.state.read().decoded.copies
    }

    fn expire_decoded(&self) -> Vec<Decoded> {
        self.state.write().decoded.expire_if_due()
    }

    pub fn release_decoded(&self) {
        let mut state = self.state.write();
        state.decoded.scans = None;
        let released = state.decoded.forget_where(|_| true);
        drop(state);
        drop(released);
    }

    pub fn set_decoded_limit(&self, limit: usize) {
        self.state.write().decoded.limit = limit;
        if self.decoded_len() > limit {
            self.release_decoded();
        }
    }

    pub fn set_decoded_expiry(self: &Arc<Self>, expiry: Duration) {
        let tick_len = (expiry / 2).clamp(Duration::from_millis(1), crate::time::FOREVER);
        let decoded = &mut self.state.write().decoded;
        (decoded.tick_len, decoded.scan_expiry) = (tick_len, 2 * tick_len);
        let ticks = if decoded.is_scanned { TICKS_TO_EXPIRE } else { 1 };
        decoded.next_tick = decoded.next_tick.map(|_| Instant::now() + ticks * tick_len);
        decoded.stop_own_timer();
        decoded.start_own_timer(self);
        self.expiry_changed.notify_one();
    }

    /// For a cache that has no future to call [`Self::run_expiry`] from: it spawns a task for as long as it has copies.
    #[cfg(feature = "runtime")]
    pub fn expire_on_own_timer(&self, runtime: Option<Handle>) {
        self.state.write().decoded.own_timer.get_or_insert_default().runtime = runtime;
    }

    /// Expires copies when nobody reads or writes. It sets no timer while there are none.
    pub async fn run_expiry(&self) -> Infallible {
        struct Timer<'a>(&'a Cache);
        impl Drop for Timer<'_> {
            fn drop(&mut self) {
                self.0.state.write().decoded.is_driven = false;
            }
        }
        let _timer = Timer(self);
        self.state.write().decoded.is_driven = true;
        loop {
            let next_tick = self.state.read().decoded.next_tick;
            let changed = pin!(self.expiry_changed.notified());
            match next_tick {
                Some(next_tick) => drop(tokio::time::timeout_at(next_tick, changed).await),
                None => changed.await,
            }
            free_gradually(self.expire_decoded()).await;
        }
    }
}

async fn run_own_timer(cache: Weak<Cache>) {
    while let Some(next_tick) = cache.upgrade().and_then(|cache| cache.state.read().decoded.next_tick_of_own_timer()) {
        tokio::time::sleep_until(next_tick).await;
        let expired = cache.upgrade().map(|cache| cache.state.write().decoded.tick_own_timer());
        free_gradually(expired.unwrap_or_default()).await;
    }
}

async fn free_gradually(mut copies: Vec<Decoded>) {
    while !copies.is_empty() {
        copies.truncate(copies.len().saturating_sub(64));
        tokio::task::yield_now().await;
    }
}
