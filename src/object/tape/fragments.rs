//! The texts of a dictionary by id, readable without a lock.
//!
//! Slots lie in segments that double in size and never move. A segment exists while any of its slots is in use.

use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed},
};

const FIRST_SEGMENT_BITS: u32 = 4;
pub(super) const SEGMENTS: usize = 24;
/// Ids stay below this.
pub(super) const CAPACITY: u32 = ((1 << SEGMENTS) - 1) << FIRST_SEGMENT_BITS;

/// Relaxed ordering is enough throughout: a reader got its id from a tape, and whatever handed it the tape ordered
/// the writing of the slot before the read. The dictionary's lock orders a tape's last read before the slot is freed.
#[derive(Default)]
pub(super) struct Fragments {
    segments: [AtomicPtr<Slot>; SEGMENTS],
}

#[derive(Default)]
struct Slot {
    text: AtomicPtr<u8>,
    /// Twice the length, plus one for a single value.
    shape: AtomicU32,
}

pub(super) const SLOT_BYTES: usize = size_of::<Slot>();

/// The segment of an id, and its place in it.
#[inline(always)]
pub(super) fn locate(id: u32) -> (usize, usize) {
    let position = id + (1 << FIRST_SEGMENT_BITS);
    let bits = position.ilog2();
    ((bits - FIRST_SEGMENT_BITS) as usize, (position ^ (1 << bits)) as usize)
}

pub(super) fn segment_len(segment: usize) -> usize {
    1 << (segment + FIRST_SEGMENT_BITS as usize)
}

pub(super) fn first_id(segment: usize) -> u32 {
    (segment_len(segment) - segment_len(0)) as u32
}

impl Fragments {
    /// # Safety
    ///
    /// The id's segment must exist for as long as the result is used.
    #[inline(always)]
    unsafe fn slot(&self, id: u32) -> &Slot {
        let (segment, offset) = locate(id);
        // SAFETY: the segment exists, and `locate` gives an offset below its length.
        unsafe { &*self.segments[segment].load(Relaxed).add(offset) }
    }

    /// The text, and whether it is a single value.
    ///
    /// # Safety
    ///
    /// The id must be in use for as long as the text is.
    #[inline(always)]
    pub unsafe fn get(&self, id: u32) -> (&[u8], bool) {
        // SAFETY: a slot in use keeps its segment, and holds the pointer and length of a live `Box<[u8]>`.
        unsafe {
            let slot = self.slot(id);
            let shape = slot.shape.load(Relaxed);
            (std::slice::from_raw_parts(slot.text.load(Relaxed), (shape >> 1) as usize), shape & 1 == 1)
        }
    }

    /// # Safety
    ///
    /// The caller must hold the dictionary's lock, the id must be unused, and the text shorter than 2 GiB.
    pub unsafe fn put(&self, id: u32, text: &[u8], is_value: bool) {
        let segment = locate(id).0;
        if self.segments[segment].load(Relaxed).is_null() {
            let slots: Box<[Slot]> = (0..segment_len(segment)).map(|_| Slot::default()).collect();
            self.segments[segment].store(Box::into_raw(slots).cast(), Relaxed);
        }
        // SAFETY: the segment exists now, and only the holder of the lock can free it.
        let slot = unsafe { self.slot(id) };
        slot.shape.store((text.len() as u32) << 1 | u32::from(is_value), Relaxed);
        slot.text.store(Box::into_raw(Box::<[u8]>::from(text)).cast(), Relaxed);
    }

    /// # Safety
    ///
    /// The caller must hold the dictionary's lock, and the id must be in use with no reader left.
    pub unsafe fn free(&self, id: u32) {
        // SAFETY: the slot holds the parts of the box that `put` made, and the swap leaves no other copy.
        unsafe {
            let slot = self.slot(id);
            let (text, len) = (slot.text.swap(ptr::null_mut(), Relaxed), slot.shape.load(Relaxed) >> 1);
            drop(Box::from_raw(ptr::slice_from_raw_parts_mut(text, len as usize)));
        }
    }

    /// # Safety
    ///
    /// The caller must hold the dictionary's lock, and the segment must exist with no slot in use.
    pub unsafe fn free_segment(&self, segment: usize) {
        let slots = self.segments[segment].swap(ptr::null_mut(), Relaxed);
        // SAFETY: these are the parts of the box that `put` made, and no id leads to it any more.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(slots, segment_len(segment))) });
    }
}
