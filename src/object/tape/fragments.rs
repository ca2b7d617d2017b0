//! The texts of a dictionary by id, readable without a lock.
//!
//! Slots lie in segments that double in size and never move. A segment exists while any of its slots is in use.

use crate::{
    json::Summary,
    object::outline::{Outline, Outlines},
};
use std::{
    mem::MaybeUninit,
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicPtr, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed},
    },
};

const FIRST_SEGMENT_BITS: u32 = 4;
pub(super) const SEGMENTS: usize = 24;
/// Ids stay below this.
pub(super) const CAPACITY: u32 = ((1 << SEGMENTS) - 1) << FIRST_SEGMENT_BITS;
pub(super) const MAX_TEXT_LEN: usize = (u32::MAX >> FLAG_BITS) as usize;

const FLAG_BITS: u32 = 2;
const IS_VALUE: u32 = 1;
const ENDS_IN_KEY: u32 = 2;

/// Segments need no ordering of their own: a reader got its id from a tape, and whatever handed it the tape ordered
/// the writing of the slot before the read. The dictionary's lock orders a tape's last read before the slot is freed.
#[derive(Default)]
pub(super) struct Fragments {
    segments: [AtomicPtr<MaybeUninit<Slot>>; SEGMENTS],
    outline_bytes: AtomicUsize,
}

/// One fragment. It owns its text and its outline, as two boxes would in more room.
pub(super) struct Slot {
    text: NonNull<u8>,
    /// The length of the text, above the flags.
    shape: u32,
    summary: Summary,
    /// Null until a lookup asks for it.
    outlines: AtomicPtr<Outlines>,
}

// SAFETY: the text is never written, and the outline is set once, atomically.
unsafe impl Sync for Slot {}

impl Slot {
    fn new(text: &[u8], is_value: bool) -> Self {
        assert!(text.len() <= MAX_TEXT_LEN);
        let flags = if is_value { IS_VALUE } else { ENDS_IN_KEY * u32::from(text.ends_with(b":")) };
        Self {
            shape: (text.len() as u32) << FLAG_BITS | flags,
            summary: Summary::of_members(text),
            text: NonNull::from(Box::leak(Box::<[u8]>::from(text))).cast(),
            outlines: AtomicPtr::default(),
        }
    }

    #[inline(always)]
    fn raw_text(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.text.as_ptr(), (self.shape >> FLAG_BITS) as usize)
    }

    #[inline(always)]
    pub fn text(&self) -> &[u8] {
        // SAFETY: these are the parts of the box that `new` leaked, which only `drop` frees.
        unsafe { &*self.raw_text() }
    }

    #[inline(always)]
    pub fn is_value(&self) -> bool {
        self.shape & IS_VALUE != 0
    }

    #[inline(always)]
    pub fn ends_in_key(&self) -> bool {
        self.shape & ENDS_IN_KEY != 0
    }

    #[inline(always)]
    pub fn summary(&self) -> Summary {
        self.summary
    }

    #[inline]
    fn outlines(&self) -> Option<&Outlines> {
        // SAFETY: it is null, or a box that was published with release ordering and that only `drop` frees.
        unsafe { self.outlines.load(Acquire).as_ref() }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: the slot owns the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.raw_text()) });
        if let Some(outlines) = NonNull::new(*self.outlines.get_mut()) {
            // SAFETY: the slot owns the box that `make_outline` put there.
            drop(unsafe { Box::from_raw(outlines.as_ptr()) });
        }
    }
}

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
    /// Dangling unless the id's segment exists.
    #[inline(always)]
    fn place(&self, id: u32) -> *mut Slot {
        let (segment, offset) = locate(id);
        self.segments[segment].load(Relaxed).wrapping_add(offset).cast()
    }

    /// # Safety
    ///
    /// The id must be in use for as long as the slot is borrowed.
    #[inline(always)]
    pub unsafe fn slot(&self, id: u32) -> &Slot {
        // SAFETY: a slot in use keeps its segment, was written by `put`, and is not written again until it is freed.
        unsafe { &*self.place(id) }
    }

    /// # Safety
    ///
    /// The caller must hold the dictionary's lock, and the id must be unused.
    pub unsafe fn put(&self, id: u32, text: &[u8], is_value: bool) {
        let segment = locate(id).0;
        if self.segments[segment].load(Relaxed).is_null() {
            let slots = Box::<[Slot]>::new_uninit_slice(segment_len(segment));
            self.segments[segment].store(Box::into_raw(slots).cast(), Relaxed);
        }
        // SAFETY: the segment exists now, only the holder of the lock can free it, and nobody reads an unused slot.
        unsafe { self.place(id).write(Slot::new(text, is_value)) };
    }

    /// # Safety
    ///
    /// The caller must hold the dictionary's lock, and the id must be in use with no reader left.
    pub unsafe fn free(&self, id: u32) {
        // SAFETY: `put` wrote the slot, and nothing reads it again before the next `put`.
        let slot = unsafe { self.place(id).read() };
        self.outline_bytes.fetch_sub(slot.outlines().map_or(0, Outlines::bytes), Relaxed);
    }

    /// # Safety
    ///
    /// The caller must hold the dictionary's lock, and the segment must exist with no slot in use.
    pub unsafe fn free_segment(&self, segment: usize) {
        let slots = self.segments[segment].swap(ptr::null_mut(), Relaxed);
        // SAFETY: these are the parts of the box that `put` made, and no id leads to it any more.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(slots, segment_len(segment))) });
    }

    pub fn outline_bytes(&self) -> usize {
        self.outline_bytes.load(Relaxed)
    }

    /// The outline of one of these fragments, if it is worth having.
    #[inline]
    pub fn outline<'a>(&self, slot: &'a Slot) -> Option<Outline<'a>> {
        if slot.text().len() < Outlines::MIN_TEXT_LEN {
            return None;
        }
        slot.outlines().or_else(|| self.make_outline(slot))?.root()
    }

    /// Readers may race to do this. The first one's is kept.
    #[cold]
    fn make_outline<'a>(&self, slot: &'a Slot) -> Option<&'a Outlines> {
        let outlines = Box::new(Outlines::new(slot.text()));
        let (bytes, made) = (outlines.bytes(), Box::into_raw(outlines));
        match slot.outlines.compare_exchange(ptr::null_mut(), made, AcqRel, Acquire) {
            Ok(_) => _ = self.outline_bytes.fetch_add(bytes, Relaxed),
            // SAFETY: the box was not published, so it is still ours alone.
            Err(_) => drop(unsafe { Box::from_raw(made) }),
        }
        slot.outlines()
    }
}
