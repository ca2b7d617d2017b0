//! The texts of a dictionary by id, readable without a lock.
//!
//! Slots lie in small pages that never move. A page exists while any of its slots is in use, so the few fragments that
//! outlive a crowd keep little of its memory.

use crate::{
    json::Summary,
    object::outline::{Outline, Outlines},
};
use std::{
    mem::MaybeUninit,
    ptr::{self, NonNull},
    sync::atomic::{
        AtomicPtr, AtomicUsize,
        Ordering::{AcqRel, Acquire, Relaxed, Release},
    },
};

/// Slots in a page.
pub(super) const PAGE: usize = 32;
pub(super) const MAX_TEXT_LEN: usize = (u32::MAX >> FLAG_BITS) as usize;

const FLAG_BITS: u32 = 2;
const IS_VALUE: u32 = 1;
const ENDS_IN_KEY: u32 = 2;

type Page = [MaybeUninit<Slot>; PAGE];

/// Pages need no ordering of their own: a reader got its id from a tape, and whatever handed it the tape ordered the
/// writing of the page and the slot before the read. The dictionary's lock orders a tape's last read before the slot is
/// freed.
#[derive(Default)]
pub(super) struct Fragments {
    /// The latest of the [`Directories`].
    directory: AtomicPtr<AtomicPtr<Page>>,
    outline_bytes: AtomicUsize,
}

/// Lists of the pages, each twice as long as the one before. A reader may still be looking at one that has been
/// outgrown, so all are kept until no id is in use.
#[derive(Default)]
pub(super) struct Directories {
    lists: Vec<Vec<AtomicPtr<Page>>>,
    pub pages: usize,
}

impl Directories {
    pub fn bytes(&self) -> usize {
        self.lists.iter().map(|list| size_of_val(&**list)).sum::<usize>() + self.pages * size_of::<Page>()
    }

    fn latest(&self) -> &[AtomicPtr<Page>] {
        self.lists.last().map_or(&[], |list| list)
    }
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

impl Fragments {
    /// # Safety
    ///
    /// The id's page must exist until the call returns.
    #[inline(always)]
    unsafe fn place(&self, id: u32) -> *mut Slot {
        // SAFETY: every directory that was published since the page was made has it, and is kept while the page is.
        // The load sees one of those, and acquires what was copied into it.
        let page = unsafe { &*self.directory.load(Acquire).add(id as usize / PAGE) }.load(Relaxed);
        page.cast::<Slot>().wrapping_add(id as usize % PAGE)
    }

    /// # Safety
    ///
    /// The id must be in use for as long as the slot is borrowed.
    #[inline(always)]
    pub unsafe fn slot(&self, id: u32) -> &Slot {
        // SAFETY: a slot in use keeps its page, was written by `put`, and is not written again until it is freed.
        unsafe { &*self.place(id) }
    }

    /// # Safety
    ///
    /// The directories must be those of this dictionary, whose lock guards them, and the id must be unused.
    pub unsafe fn put(&self, directories: &mut Directories, id: u32, text: &[u8], is_value: bool) {
        let (page, outgrown) = (id as usize / PAGE, directories.latest());
        if page >= outgrown.len() {
            let pages = outgrown.iter().map(|page| page.load(Relaxed)).chain(std::iter::repeat(ptr::null_mut()));
            let longer = pages.take((page + 1).next_power_of_two().max(4)).map(AtomicPtr::new).collect();
            directories.lists.push(longer);
            self.directory.store(directories.latest().as_ptr().cast_mut(), Release);
        }
        let page = &directories.latest()[page];
        if page.load(Relaxed).is_null() {
            page.store(Box::into_raw(Box::new([const { MaybeUninit::uninit() }; PAGE])), Relaxed);
            directories.pages += 1;
        }
        // SAFETY: the page exists now, only the holder of the lock can free it, and nobody reads an unused slot.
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
    /// The directories must be those of this dictionary, and the page must exist with no slot in use.
    pub unsafe fn free_page(&self, directories: &mut Directories, page: usize) {
        // SAFETY: this is the box that `put` made, and no id leads to it any more.
        drop(unsafe { Box::from_raw(directories.latest()[page].swap(ptr::null_mut(), Relaxed)) });
        directories.pages -= 1;
        if directories.pages == 0 {
            self.directory.store(ptr::null_mut(), Relaxed);
            directories.lists = Vec::new();
        }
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
